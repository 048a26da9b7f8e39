"""What onnxruntime's kernels take, and where they depart from ONNX."""
