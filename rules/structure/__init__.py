"""Mend how the graph is written down: names, scopes and annotations."""
