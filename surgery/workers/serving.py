"""A worker's end of the pipe. Requests and answers are pickled over its standard streams."""

from __future__ import annotations

import os
import pickle
import queue
import signal
import threading
import warnings
from typing import Any, BinaryIO

import onnxruntime as ort


def listen(pipe: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Read on a thread of its own, so that the worker ends with its parent even in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def serve(service: object) -> None:
    """Each of its methods is a request."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(4)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a kernel prints must not reach the answers
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a library can wait for a read of standard input
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=listen, args=(pipe, requests), daemon=True).start()
    while True:
        name, arguments = requests.get()
        try:
            answer = True, getattr(service, name)(*arguments)
        except Exception as error:
            answer = False, str(error) or type(error).__name__
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del answer, arguments
