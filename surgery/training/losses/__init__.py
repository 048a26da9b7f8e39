"""The built-in losses, and the user's own."""
