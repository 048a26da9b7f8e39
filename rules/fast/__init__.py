"""Make the model run faster. Outputs stay equal up to rounding."""

ORDER = """
    batched-transpose reshape-back attention-groups attention-cache attention rotary-embedding gelu silu hard-swish
    norm-spelling norm-with-residual attention-biases attention-opset attention-unpadded joined-projections
"""
