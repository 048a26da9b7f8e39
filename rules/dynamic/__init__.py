"""Make the axes that tracing baked in dynamic."""
