"""`track`."""

import atexit
import functools
import sys
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager

import torch

from .. import _patches
from ._native import Tracker, adopt, release
from ._record import devices
from ._record.ranks import ranks_for
from ._record.records import KINDS, Kind
from ._report.report import Report

__all__ = ["track"]

_trackers = weakref.WeakSet[Tracker]()


@functools.cache
def _stop_at_exit() -> None:
    """A daemon thread must not be reading its frames when Python frees them."""

    @atexit.register
    def stop() -> None:
        for tracker in list(_trackers):
            tracker.close()


def _on_mapped(storage: torch.UntypedStorage, is_shared: bool) -> None:
    # A storage keeps its Python object for as long as it lives.
    weakref.finalize(storage, release, adopt(storage, is_shared))


def track(*, kinds: Kind | Iterable[Kind] = KINDS) -> AbstractContextManager[Report]:
    """Records the tensor memory of every thread and device, inside a `with` block.

    `kinds` narrows it to some of `"allocated"`, `"wrapped"`, `"shared"` and `"mapped"`.

    Each allocation is put down to the innermost line of the user's code: the package that calls
    this, or any file outside the standard library and installed packages. The allocator is in use
    meanwhile, whether or not it is installed.

    >>> with rp.memory.track() as report:
    ...     kept = (torch.ones(1000) + 1)[:10]
    >>> [entry.nbytes for entry in report.live], report.peak_bytes >= 8000
    ([4000], True)
    """
    return tracking(sys._getframe(1).f_code.co_filename, kinds)


def tracking(users_file: str, kinds: Kind | Iterable[Kind] = KINDS) -> Tracker:
    chosen = {kinds} if isinstance(kinds, str) else {*kinds}
    if not chosen or not chosen <= {*KINDS}:
        raise ValueError(f"kinds must be one or more of {', '.join(KINDS)}, not {kinds!r}")
    origins = sum(1 << KINDS.index(it) for it in chosen)
    _stop_at_exit()
    devices.listen()
    ranks = ranks_for(users_file)
    reporter = functools.partial(Report, ranks)
    tracker = Tracker(ranks, origins, reporter, _patches.mapped_storages(_on_mapped))
    _trackers.add(tracker)
    return tracker
