"""Models, from and to disk."""
