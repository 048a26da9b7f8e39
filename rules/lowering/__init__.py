"""Writing a node in other operators, types or opsets. It holds no rules: the groups decide when to do that."""

from . import operators as operators  # registers the decompositions
