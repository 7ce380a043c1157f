"""Storages in an arena, as torch and `multiprocessing` meet them."""

import functools
import multiprocessing
import os
import threading
import time
import weakref
from collections.abc import Sequence
from multiprocessing import resource_sharer, util
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any

import torch

from .. import _patches
from . import _native

# The seconds that a child process puts off its exit, for its descriptors to be fetched.
LONGEST_WAIT = 5


def patch_torch() -> _native.Companion:
    """Patches torch for as long as the result lives, or any arena's storage that is made meanwhile.

    Whatever can make such a storage must have one.
    """
    return _native.Companion(_patches.arena_storages(_native.is_in_arena, _reduce_storage))


def empty(shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """A shared tensor outside any queue. As with `torch.empty`, its values are not set.

    Every process that gets it shares it: by a fork, as an argument of a `Process`, or through any
    queue or connection.
    """
    _patched = patch_torch()
    return _native.empty(shape, dtype)


class _Ticket:
    """Carries all that one pickle has of one arena. The pickler's memo keeps it alive."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.native = _native.Ticket(storage)

    def __reduce__(self) -> Any:
        duplicate = DupFd(self.native.fileno())
        if (popen := get_spawning_popen()) is not None:
            # Here `DupFd` only notes the number, which must stay open until the child has started.
            weakref.finalize(popen, _native.Ticket.fileno, self.native)
        else:
            _wait_at_exit(os.getpid())
            _offered.add(duplicate._id[1])  # type: ignore[union-attr]
            _offered.intersection_update(list(_unclaimed()))
        return _arrive, (duplicate,)


# The keys under which `multiprocessing` is offering our descriptors to whoever unpickles them.
_offered: set[int] = set()


def _unclaimed() -> Any:
    return resource_sharer._resource_sharer._cache  # type: ignore[attr-defined]


@functools.cache
def _wait_at_exit(_pid: int) -> None:
    """A pool's worker may retire just after it has sent its result."""

    def wait() -> None:
        deadline = time.monotonic() + LONGEST_WAIT
        while any(it in _unclaimed() for it in _offered) and time.monotonic() < deadline:
            time.sleep(0.002)

    # At priority 0 `multiprocessing` removes the socket that they are fetched through.
    if multiprocessing.parent_process():
        util.Finalize(None, wait, exitpriority=1)


def _arrive(duplicate: Any) -> _native.ArrivedTicket:
    fd = duplicate.detach()
    try:
        return _native.ArrivedTicket(fd)
    finally:
        os.close(fd)


class _InUse(threading.local):
    def __init__(self) -> None:
        self.tickets = weakref.WeakSet[_Ticket]()


_in_use = _InUse()


def _forget_tickets() -> None:
    _in_use.tickets.clear()


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    _patches.in_forked_children(_forget_tickets)
    for ticket in _in_use.tickets:
        if stub := ticket.native.add(storage):
            return _redeem, (ticket, stub)
    _in_use.tickets.add(ticket := _Ticket(storage))
    return _redeem, (ticket, ticket.native.add(storage))


def _redeem(ticket: _native.ArrivedTicket, stub: list[int]) -> torch.UntypedStorage:
    _patched = patch_torch()
    return ticket.redeem(stub)
