"""What tracing bakes into a Longformer, besides its windows."""
