"""NaN and overflow that the graph itself shows."""

ORDER = """
    float16-exp infinite-mask mask-at-limit float16-sum float16-norm mask-product hidden-mask-product
    inline-for-repair
    atan2-at-origin log-of-sigmoid log-of-exponentials erfcx-overflow
"""
