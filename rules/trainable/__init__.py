"""Make onnxruntime-training 1.19.2 build the gradient graph, and get it right."""
