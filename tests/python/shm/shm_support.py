"""Real processes, and a look at arenas from outside."""

import contextlib
import fcntl
import multiprocessing
import os
import random
import resource
import select
import signal
import socket
import struct
import time
from pathlib import Path

import torch

# Long enough for a loaded machine. Only a failing test waits for all of it.
PATIENCE = 60
MiB = 1 << 20
FORK = multiprocessing.get_context("fork")


def _run(target, *args):
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    target(*args)


def start(target, *args, method="fork"):
    context = multiprocessing.get_context(method)
    process = context.Process(target=_run, args=(target, *args), daemon=True)
    process.start()
    return process


def finish(process, exitcode=0):
    process.join(PATIENCE)
    found = process.exitcode
    kill(process)
    assert found == exitcode


def kill(process):
    process.kill()
    process.join()


@contextlib.contextmanager
def running(target, *args, method="fork", exitcode=0):
    """A process, which must end by itself after the block."""
    process = start(target, *args, method=method)
    try:
        yield process
        finish(process, exitcode)
    finally:
        kill(process)


def in_child(target, *args):
    finish(start(target, *args))


def eventually(condition):
    """For what has no event to wait on."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_asleep(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def arena_fd(queue):
    return queue._shared.fds()[0]


def pid_with_the_lock(queue):
    holder = struct.unpack("I", os.pread(arena_fd(queue), 4, 40))[0] % 2**31
    question = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, holder << 23, 1, 0)
    answer = fcntl.fcntl(arena_fd(queue), fcntl.F_OFD_GETLK, question)
    kind, _, _, length, _ = struct.unpack("hhqqi4x", answer)
    return length if kind == fcntl.F_WRLCK else None


def put_and_get_forever(queue, count):
    many = [torch.ones(1) for _ in range(count)]
    while True:
        queue.put(many)
        queue.get()


def stop_with_the_lock(queue, process):
    """Stops it again and again, until that finds it half way through a change."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        os.kill(process.pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        if pid_with_the_lock(queue) == process.pid:
            return
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(random.uniform(0, 0.0002))
    raise TimeoutError("it never had the lock")


def resident(queue):
    return os.fstat(arena_fd(queue)).st_blocks * 512


def mappings():
    """The inode and the addresses of each mapping of an arena."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    fields = [line.split() for line in lines if "memfd:rtorchptr" in line]
    return [(int(of[4]), range(*(int(end, 16) for end in of[0].split("-")))) for of in fields]


def arena_of(tensor):
    return next((inode for inode, span in mappings() if tensor.data_ptr() in span), None)


def filled(nbytes, value):
    return torch.full((nbytes,), value, dtype=torch.uint8)


def is_all(tensor, value):
    return bool((tensor.numpy() == value).all())


def tighten(limit, nbytes):
    """Leaves this process `nbytes` for a file, or that many more of address space."""
    if limit == resource.RLIMIT_AS:
        nbytes += int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(limit, (nbytes, nbytes))


def use_up_descriptors():
    """Gives those that it has opened."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    spare = []
    with contextlib.suppress(OSError):
        while True:
            spare.append(os.dup(0))
    return spare


def as_a_main_process(body):
    """A daemon may have no children, and torch's signal handler should not outlive the test."""
    torch.multiprocessing.current_process().daemon = False
    body()


def is_readable(pollable):
    return bool(select.select([pollable], [], [], 0)[0])


def plain_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
