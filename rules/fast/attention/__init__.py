"""Attention: one description of it, and a way to write it for each target."""
