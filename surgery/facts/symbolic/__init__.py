"""The algebra of symbolic sizes."""
