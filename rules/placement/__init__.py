"""Remove the copies between host and device that onnxruntime's CUDA provider would add."""
