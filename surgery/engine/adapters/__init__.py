"""Rules that were written for onnxscript or GraphSurgeon. Each library is imported only when its rule is met."""

from .adoption import RuleLike, adopt, rules_among, rules_of
