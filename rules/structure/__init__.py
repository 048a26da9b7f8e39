"""Mend how the graph is written down: names, scopes and annotations."""

ORDER = """
    trailing-absent-input stale-shape attribute-type shared-dimension-name duplicate-name shadowed-name
    outer-value-returned missing-import unloadable-import ir-version output-count returned-twice operand-rank
    concat-ranks scale-rank scale-axis layer-rank topk-count empty-reshape empty-batch empty-choice
"""
