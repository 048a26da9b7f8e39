"""Operators of PyTorch, TensorFlow and early ONNX that an exporter left in the model."""
