"""The programs that worker processes run. They import nothing else of surgery, and start quickly."""
