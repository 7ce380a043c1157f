"""`track`."""

import atexit
import functools
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from ._native import Tracker, adopt, release
from ._ranks import ranks_for
from ._report import Report

__all__ = ["track"]

_trackers = weakref.WeakSet[Tracker]()


@atexit.register
def _stop_all() -> None:
    """A daemon thread must not be reading its frames when Python frees them."""
    for tracker in list(_trackers):
        tracker.close()


def _adopting(make: Callable[..., Any], is_shared: bool) -> Callable[..., Any]:
    """`make` gives a storage, or moves the one that is its first argument."""

    @functools.wraps(make)
    def adopting(*arguments: Any, **keywords: Any) -> Any:
        result = make(*arguments, **keywords)
        if any(tracker.is_running for tracker in list(_trackers)):
            storage = result if isinstance(result, torch.UntypedStorage) else arguments[0]
            # A storage keeps its Python object for as long as it lives.
            weakref.finalize(storage, release, adopt(storage, is_shared))
        return result

    return adopting


@functools.cache
def _watch_torchs_mappings() -> None:
    """torch maps its shared memory, and files, with no allocator to tell us."""
    storages = torch.UntypedStorage
    for name in "from_file", "_new_shared_fd_cpu", "_new_shared_filename_cpu", "_new_using_fd_cpu":
        setattr(
            storages, name, staticmethod(_adopting(getattr(storages, name), name != "from_file"))
        )
    for name in "_share_fd_cpu_", "_share_filename_cpu_":
        setattr(storages, name, _adopting(getattr(storages, name), True))


def track() -> AbstractContextManager[Report]:
    """Records the CPU tensor memory of every thread, inside a `with` block.

    Each allocation is put down to the innermost line of the user's code: the package that calls
    this, or any file outside the standard library and installed packages. The allocator is in use
    meanwhile, whether or not it is installed.

    >>> with rp.memory.track() as report:
    ...     kept = (torch.ones(1000) + 1)[:10]
    >>> [entry.nbytes for entry in report.live], report.peak_bytes >= 8000
    ([4000], True)
    """
    return tracking(sys._getframe(1).f_code.co_filename)


def tracking(users_file: str) -> Tracker:
    _watch_torchs_mappings()
    _trackers.add(tracker := Tracker(ranks_for(users_file), Report))
    return tracker
