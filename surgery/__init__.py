"""Repair exported ONNX models, and verify the repair."""
