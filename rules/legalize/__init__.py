"""Replace what the target does not take."""

ORDER = """
    branch-types carried-types boolean-index operand-types float-result rewrite-for-type decompose rejected-attributes
    widen-type decompose-arithmetic decompose-saturating expand-function runtime-detour empty-constant-detour
    gradient-operator aten-operator tensorflow-operator retired-operator plugin-operator unloadable-opset convert-opset
    other-revision python-function float-remainder miscomputed-attributes dropout-off assume-dropout-ratio
    traced-dropout output-type stale-type inline-function uncalled-function opset-not-reached unsupported
    custom-operator older-revision newer-operators branch-shapes narrow-type
"""
