"""What a run gives."""

import re
from dataclasses import dataclass
from typing import Any

from ..processes import DEATH

_OUT_OF_MEMORY = re.compile(r"bad.alloc|failed to allocate|memory", re.IGNORECASE)


@dataclass(frozen=True)
class Failure:
    reason: str
    at_load: bool = False
    out_of_time: bool = False

    @property
    def lacks_kernel(self) -> bool:
        return any(words in self.reason for words in ("find an implementation", "find kernel", "Kernel not found"))

    @property
    def is_death(self) -> bool:
        return self.reason.startswith(DEATH)

    @property
    def is_ours(self) -> bool:
        """The machine or the time limit is too small, which says nothing of the model."""
        return self.out_of_time or bool(_OUT_OF_MEMORY.search(self.reason))


Outputs = dict[str, Any]
Outcome = Outputs | Failure
