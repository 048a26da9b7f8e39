"""Generated inputs, for a model that came without samples."""
