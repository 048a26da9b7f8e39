import contextlib

import pytest

from surgery.editing import command
from surgery.runtime import Runner


@pytest.fixture(scope="module")
def runner():
    with Runner() as shared:
        yield shared


@pytest.fixture(autouse=True)
def one_worker(runner, monkeypatch):
    """Starting a worker takes longer than any of these edits."""
    monkeypatch.setattr(command, "Runner", lambda *_: contextlib.nullcontext(runner))
