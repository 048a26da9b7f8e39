"""What is proved about each value of a model: its type, its symbolic sizes and, if small, its contents."""

from .fact import Fact
from .facts import Facts
from .schemas import attribute, opset_of
from .sizes import Expr, Size, axes_in, bounds, is_derived, product
from .substitution import evaluate

__all__ = ["Expr", "Fact", "Facts", "Size", "attribute", "axes_in", "bounds", "evaluate", "is_derived", "opset_of", "product"]
