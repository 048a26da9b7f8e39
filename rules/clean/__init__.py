"""Remove what has no effect on the outputs."""
