"""The user's inputs and expected outputs, from files and from Python."""
