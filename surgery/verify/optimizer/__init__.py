"""Faults of onnxruntime's own optimizer: notice one, find its pass and its nodes, and keep the two apart."""
