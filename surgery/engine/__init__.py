"""The rule declaration, the editor, the driver and the trace of steps."""

from .adapters import RuleLike
from .cutting import cut
from .drafting.guesses import Guesses, Question, Reading
from .driver import BARRIER, Engine
from .limits import Limit
from .narrowing import Narrowing, narrowing_of
from .parameters import named_parameters, pinned_values, running_statistics
from .rebuilding import InterfaceBuilder, rebuilding
from .registry import installed_rules, named, read_rules, select
from .rule import Effect, Keeps, Rule, Severity
from .sizing import Axis, InputSizes, Shapes, Sizing, check_sums, declared_as, frees_an_axis, namesakes, read_shapes
from .trace import Finding, Refused, Step, Subject, Tally, Trace
from .views import NodeView, Operand, StepView, tensor_text, view_node, view_steps
