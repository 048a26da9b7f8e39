"""What a target adds to a job, before the rules and after them."""
