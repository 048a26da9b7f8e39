"""Replace what the target does not take."""
