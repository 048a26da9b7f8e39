"""The cases, by topic. Some bake sizes in, and some are sound and only look as if they did."""
