"""Steps through a trace, and answers questions about it."""

from .debugger import Debugger, debug
