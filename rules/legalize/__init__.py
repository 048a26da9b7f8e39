"""Replace what the target does not take."""

ORDER = """
    branch-types carried-types boolean-index operand-types float-result rewrite-for-type decompose empty-constant-detour
    rejected-attributes widen-type decompose-arithmetic expand-function runtime-detour gradient-operator aten-operator
    tensorflow-operator retired-operator plugin-operator unloadable-opset convert-opset other-revision python-function
    float-remainder decompose-saturating miscomputed-attributes dropout-off assume-dropout-ratio traced-dropout
    output-type stale-type inline-function uncalled-function opset-not-reached unsupported custom-operator
    older-revision newer-operators branch-shapes narrow-type
"""
