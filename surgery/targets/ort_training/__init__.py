"""What onnxruntime-training differentiates, and where it does so wrongly."""
