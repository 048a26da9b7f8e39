"""Sizes that tracing turned into plain numbers, as in `x.sum(1) / int(x.shape[1])`."""
