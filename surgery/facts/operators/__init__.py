"""What each operator does to types, sizes and contents."""
