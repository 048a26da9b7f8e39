"""Judges a model that is meant to differ a little, by the size of its error."""
