"""The cost of one command, on Linux."""

import json
import subprocess
import sys
from typing import NamedTuple

SURGERY = [sys.executable, "-m", "surgery"]
# A child's peak memory starts at that of the process which forked it, so a small one does the forking.
_PARENT = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, used.ru_utime + used.ru_stime, used.ru_maxrss >> 10]))
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: int
    """Of the largest of its processes."""

    def __str__(self):
        return f"{self.seconds:.1f} s ({self.cpu:.1f} s of CPU), {self.megabytes} MB"


def measure(command, folder=None):
    done = subprocess.run([sys.executable, "-c", _PARENT, *command], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return Cost(*json.loads(done.stdout))
