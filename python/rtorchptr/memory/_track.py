"""`track`, and which files count as the user's."""

import atexit
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import torch

from .._native import flush
from ._native import Tracker
from ._report import Report

__all__ = ["track"]

# An allocation belongs to the innermost frame of the lowest rank.
USER, LIBRARY, MACHINERY = range(3)

_running: set[Tracker] = set()


@atexit.register
def _stop_all() -> None:
    """A daemon thread must not be reading its frames when Python frees them."""
    for tracker in list(_running):
        tracker.close()


@functools.cache
def _ranks() -> list[tuple[str, int]]:
    """Prefixes of file names, of which the first that matches holds."""
    ours = os.path.dirname(os.path.dirname(__file__))
    plugin = os.path.join(os.path.dirname(ours), "pytest_rtorchptr")
    folders = dict.fromkeys([os.path.dirname(torch.__file__), ours, plugin], MACHINERY)
    folders |= dict.fromkeys([*site.getsitepackages(), site.getusersitepackages()], LIBRARY)
    folders |= dict.fromkeys([sysconfig.get_path("stdlib")], MACHINERY)
    generated = ["<frozen ", "<shim>", "<eval_with_key>", sysconfig.get_path("scripts") + os.sep]
    others = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    folders |= dict.fromkeys(others, LIBRARY)
    longest_first = sorted(folders.items(), key=lambda item: -len(item[0]))
    return [(folder + os.sep, rank) for folder, rank in longest_first] + [
        (prefix, MACHINERY) for prefix in generated
    ]


def _package_of(file: str) -> list[tuple[str, int]]:
    """The rule that makes the installed package with `file` in it the user's."""
    prefix, rank = next((rule for rule in _ranks() if file.startswith(rule[0])), ("", USER))
    name, separator, _ = file.removeprefix(prefix).partition(os.sep)
    return [(prefix + name + separator, USER)] if rank == LIBRARY else []


def track() -> AbstractContextManager[Report]:
    """Records the CPU tensor allocations of every thread, inside a `with` block.

    Each is put down to the innermost line of the user's code: the package that calls this, or any
    file outside the standard library and installed packages. The allocator is in use meanwhile,
    whether or not it is installed.

    >>> with rp.memory.track() as report:
    ...     kept = (torch.ones(1000) + 1)[:10]
    >>> [entry.nbytes for entry in report.live], report.peak_bytes >= 8000
    ([4000], True)
    """
    return tracking(sys._getframe(1).f_code.co_filename)


@contextmanager
def tracking(users_file: str) -> Iterator[Report]:
    tracker = Tracker(_package_of(users_file) + _ranks())
    report = Report(tracker)
    _running.add(tracker)
    try:
        yield report
    finally:
        try:
            # What a Rust thread has dropped is not alive, though its release may still be queued.
            with suppress(TimeoutError, RuntimeError):
                flush(timeout=1)
            # The tracker has been closed if Python is exiting.
            with suppress(ValueError):
                report._finish()
        finally:
            tracker.close()
            _running.discard(tracker)
