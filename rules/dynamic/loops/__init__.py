"""Rolls a loop that tracing unrolled along an axis into one Loop."""
