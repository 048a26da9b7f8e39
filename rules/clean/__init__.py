"""Remove what has no effect on the outputs."""

ORDER = """
    topological-order dead-node dead-weight known-cast-type cast-chain transpose-chain reshape-chain
    unsqueeze-chain expand-chain slice-chain pad-chain concat-chain duplicate-constant common-subexpression
    identity no-op-cast no-op-reshape no-op-slice no-op-pad no-op-transpose no-op-dropout empty-expand pad-axes
    known-size same-size constant-reshape-target known-condition
"""
