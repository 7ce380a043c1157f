"""A process that has imported torch and nothing of ours, and forks one for each isolated test.

That saves the import. Unlike multiprocessing's, its children end by Python's ordinary exit.
"""

import functools
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

TIMEOUT = 200


def serve():
    """Returns only in a child, with the code that it is to run."""
    import numpy  # noqa: F401
    import pytest  # noqa: F401
    import torch.fx.experimental.symbolic_shapes  # noqa: F401

    # A child would otherwise spend most of its exit on collecting these.
    gc.freeze()
    for line in sys.stdin:
        code, log = json.loads(line)
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
            os.dup2(1, 2)
            return code
        print(wait_for(child), flush=True)
    os._exit(0)


def wait_for(child):
    usual = signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGABRT))
    signal.alarm(TIMEOUT)
    _, status = os.waitpid(child, 0)
    signal.alarm(0)
    signal.signal(signal.SIGALRM, usual)
    return os.waitstatus_to_exitcode(status)


@functools.cache
def server(**variables):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", "import zygote; exec(zygote.serve())"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
    )


def run(code, **variables):
    """Returns the exit code, and all the output. Each set of variables has a process of its own."""
    parent = server(**variables)
    with tempfile.NamedTemporaryFile() as log:
        try:
            print(json.dumps([code, log.name]), file=parent.stdin, flush=True)
            return int(parent.stdout.readline()), Path(log.name).read_text()
        except BaseException:
            parent.kill()
            server.cache_clear()
            raise
