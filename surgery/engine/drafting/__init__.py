"""The `op` that a rule receives: its questions, its drafts, and the plan that they go into."""
