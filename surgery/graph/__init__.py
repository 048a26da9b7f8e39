"""Walking, sorting, copying and naming graphs, and the traits of operators. It knows nothing of rules or facts."""

from . import protos, traits
from .copying import ORIGIN, Substitutes, bind, copy_graph, copy_node, copy_nodes, detach, origin_of
from .names import Names, label_of, operator_of
from .order import ancestors, dependency_order, in_order
from .traverse import (
    IMPLIED,
    bodies_of,
    defined_in,
    downstream,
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

__all__ = [
    "IMPLIED",
    "ORIGIN",
    "Names",
    "Substitutes",
    "ancestors",
    "bind",
    "bodies_of",
    "copy_graph",
    "copy_node",
    "copy_nodes",
    "defined_in",
    "dependency_order",
    "detach",
    "downstream",
    "graphs_of",
    "in_order",
    "is_implied",
    "is_used",
    "label_of",
    "nested",
    "nodes_of",
    "operator_of",
    "origin_of",
    "outer_reads",
    "protos",
    "reachable",
    "roots_of",
    "sources_of",
    "traits",
    "upstream",
]
