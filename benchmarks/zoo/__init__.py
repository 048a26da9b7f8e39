"""Ordinary PyTorch modules, whose exports are freed and then held against PyTorch."""
