"""Text as people keep it, in JSONL or CSV (`tables`), as the inputs of a model (`encoding`)."""
