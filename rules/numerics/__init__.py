"""NaN and overflow that the graph itself shows."""
