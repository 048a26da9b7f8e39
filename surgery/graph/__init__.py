"""Walking, sorting, copying and naming graphs, and the traits of operators. It knows nothing of rules or facts."""

from . import protos, traits
from .copying import (
    ORIGIN,
    Substitutes,
    bind,
    copy_function,
    copy_graph,
    copy_node,
    copy_nodes,
    copy_part,
    detach,
    origin_of,
    stand_in,
)
from .names import Names, by_name, is_node, label_of, operator_of
from .order import ancestors, dependency_order, in_order
from .traverse import (
    IMPLIED,
    bodies_of,
    defined_in,
    downstream,
    functions_called,
    graphs_of,
    is_implied,
    is_used,
    nested,
    nodes_of,
    outer_reads,
    reachable,
    roots_of,
    sources_of,
    upstream,
)
