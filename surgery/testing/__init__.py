"""Test a rule on a small model. `docs/reference/own-rules.md` is the manual.

The checks share no code with the verification in `fix`, so the two cannot be wrong together. They raise
`AssertionError`, and need no test framework.
"""

from .cases import assert_fires, assert_refuses, parse

__all__ = ["assert_fires", "assert_refuses", "parse"]
