"""Our end of the workers. It imports neither numpy nor onnx, so that a worker can start while those load."""

from .crew import Crew, is_in_crew
from .worker import DEATH, OutOfTime, RunError, Worker, WorkerLost, borrow_worker, return_worker, start_workers
