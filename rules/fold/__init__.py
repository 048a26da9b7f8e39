"""Compute ahead of time what does not depend on the inputs."""

ORDER = """
    zero-bias unit-scale bias-into-layer scale-into-layer batchnorm-into-layer matmul-add-to-gemm
    constant-subgraph head-bias-into-projection
"""
