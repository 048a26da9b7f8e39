"""Training on stock onnxruntime."""
