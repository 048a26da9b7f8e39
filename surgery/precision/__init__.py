"""Takes a verified model to float16, int8 or int4, as far as a budget of error allows."""
