"""What is proved about each value of a model: its type, its symbolic sizes and, if small, its contents."""

from .fact import Fact
from .facts import Facts
from .scalars import PROVED
from .schemas import Revision, Slot, attribute, dtypes_in, revision_of
from .symbolic.sizes import (
    Atom,
    Expr,
    Size,
    atoms_in,
    axes_in,
    bounds,
    exact_quotient,
    from_atom,
    is_derived,
    product,
    terms_of,
)
from .symbolic.substitution import evaluate, is_one_whenever, substitute
