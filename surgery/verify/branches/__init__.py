"""Take each branch of each If, and account for the rewritten ones that no input takes."""
