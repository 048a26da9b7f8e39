"""Where onnxruntime's CUDA provider places each node, and what it then copies."""
