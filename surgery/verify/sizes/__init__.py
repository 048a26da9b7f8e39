"""What is known of a model away from its traced sizes: runs there, doubts, and the evidence that settles them."""
