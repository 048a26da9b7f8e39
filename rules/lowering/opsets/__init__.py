"""Writing a node, or a whole model, for another opset."""
