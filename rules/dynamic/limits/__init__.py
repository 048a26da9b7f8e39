"""State the sizes at which a dynamic model runs. It is a group of its own, so that it runs after all repairs."""

ORDER = "size-limit"
