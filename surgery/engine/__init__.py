"""The rule declaration, the editor, the driver and the trace of steps."""

from .driver import Engine
from .parameters import named_parameters, values_to_keep
from .registry import installed_rules, named, select
from .rule import Effect, Keeps, Rule, Severity
from .trace import Finding, Step, Trace
from .walk import graphs_of, label_of, nested, nodes_of, operator_of, origin_of

__all__ = [
    "Effect",
    "Engine",
    "Finding",
    "Keeps",
    "Rule",
    "Severity",
    "Step",
    "Trace",
    "graphs_of",
    "installed_rules",
    "label_of",
    "named",
    "named_parameters",
    "nested",
    "nodes_of",
    "operator_of",
    "origin_of",
    "select",
    "values_to_keep",
]
