"""Writing a node in other operators, types or opsets. It holds no rules: the groups decide when to do that."""

# These register the decompositions.
from . import contrib as contrib
from . import operators as operators
