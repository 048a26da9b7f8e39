"""Derivatives of the operators that have subgraphs, and of sequences."""
