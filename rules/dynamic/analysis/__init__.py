"""What the graph shows of its traced sizes: which axes must agree, and what constants demand. It holds no rules."""
