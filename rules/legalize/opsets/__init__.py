"""Rules that take a model, or one node, to another opset."""
