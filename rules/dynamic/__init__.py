"""Make the axes that tracing baked in dynamic."""

ORDER = """
    collapsed-axis
    baked-resize baked-pool baked-index baked-assignment free-shape table-limit untraced-attention
    no-global-tokens baked-global-count wrong-unpadding unrolled-loop joined-windows baked-operand baked-extent
    baked-reshape baked-squeeze baked-slice baked-split baked-count traced-size scattered-windows
    baked-strides foreign-strides baked-buffer pin-shape output-shape unread-chunks position-table missing-padding
    baked-number baked-pad unexplained-constant
"""
