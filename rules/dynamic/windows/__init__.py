"""Sliding windows whose number, or whose strides, were fixed by the trace."""
