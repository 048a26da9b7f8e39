"""The errors that the library raises. Each message names the cause and is fit to show to a user."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class SurgeryError(Exception):
    """Base of every error that surgery raises on purpose."""


class UsageError(SurgeryError):
    """An argument makes no sense, such as an unknown rule id."""


class ModelError(SurgeryError):
    """A model cannot be read."""


class SampleError(SurgeryError):
    """Samples cannot be read, or do not fit the model."""


class WriteError(SurgeryError):
    """The output cannot be written. Whatever was there before is still whole."""


class PlaceError(UsageError, WriteError):
    """An output may not go where it was asked to, whether that is seen before the work or when it is saved."""


class TrainingError(SurgeryError):
    """A model cannot be trained as asked, or a step failed. The weights are those of the last good step."""


class RejectedError(SurgeryError):
    """A result was not saved, because errors remain or verification failed."""


class Refusal(Exception):
    """A rule does not apply here. The message says why."""


@contextlib.contextmanager
def broken_entry_point(entry: EntryPoint) -> Iterator[None]:
    """Whatever goes wrong in another package's rules or targets is an error that names the package."""
    try:
        yield
    except Exception as error:
        raise UsageError(
            f"the entry point '{entry.name} = {entry.value}' in {entry.group} is broken: "
            f"{type(error).__name__}: {error}. Repair or uninstall {entry.dist.name if entry.dist else entry.module}."
        ) from error
