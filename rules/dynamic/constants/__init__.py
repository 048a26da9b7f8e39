"""Constants that hold a traced size, and how each is computed from the real one."""
