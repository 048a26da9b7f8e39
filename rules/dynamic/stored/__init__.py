"""Stored tensors at other sizes: what their contents show of how they were made."""
