"""Make the axes that tracing baked in dynamic."""

ORDER = """
    collapsed-axis
    baked-resize baked-pool baked-index baked-flat-index baked-step baked-assignment
    free-shape table-limit untraced-attention
    no-global-tokens baked-global-count wrong-unpadding unrolled-loop joined-windows baked-operand baked-extent
    grouped-queries missing-block-padding missing-crop
    baked-reshape baked-squeeze baked-slice baked-split baked-count traced-size scattered-windows
    baked-strides foreign-strides baked-buffer pin-shape output-shape unread-chunks position-table missing-padding
    missing-patch-padding missing-causal-mask
    baked-entry baked-number baked-pad baked-filling contradicted-output unexplained-constant
"""
