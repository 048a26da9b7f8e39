"""What rules of several groups share. It holds no rules."""
