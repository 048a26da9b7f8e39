"""Numbers that come out wrong: NaN, overflow, and operators that the framework defines otherwise."""

ORDER = """
    float16-exp infinite-mask mask-at-limit float16-sum float16-norm atan2-at-origin log-of-sigmoid log-of-exponentials
    erfcx-overflow unshifted-softmax select-by-product other-convention resize-needs-opset floor-division
    accumulating-scatter inline-for-repair mask-product hidden-mask-product float16-overflow
"""
