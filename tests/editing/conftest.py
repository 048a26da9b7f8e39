import contextlib

import pytest

from surgery.pipeline import options
from surgery.runtime import Runner


@pytest.fixture(scope="module")
def runner():
    with Runner() as shared:
        yield shared


@pytest.fixture(autouse=True)
def one_worker(runner, monkeypatch):
    """Starting a worker takes longer than any of these edits."""
    monkeypatch.setattr(options, "Runner", lambda *_: contextlib.nullcontext(runner))
