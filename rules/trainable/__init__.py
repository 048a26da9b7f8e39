"""Make onnxruntime-training 1.19.2 build the gradient graph, and get it right."""

ORDER = """
    inline-trained-function unroll-loop unroll-scan select-branch undeclared-broadcast occasional-broadcast
    unsummed-broadcast shared-frozen-operand idle-dropout switched-dropout norm-statistics norm-bias second-output
    explicit-perm declare-rank split-to-slices gradient-opset widen-for-gradient fixed-statistics missing-gradient
    partial-gradient narrow-for-gradient concat-in-body output-broadcast untrainable
"""
