"""Tells torch and `multiprocessing` that a storage in an arena is shared already.

Otherwise they would move it to torch's own shared memory, away from the processes that have it.
"""

import functools
import os
import threading
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from . import _native


class _Ticket:
    """Carries all that one pickle has of one arena. The pickler's memo keeps it alive."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.native = _native.Ticket(storage)

    def __reduce__(self) -> Any:
        if (popen := get_spawning_popen()) is not None:
            # Here `DupFd` only notes the number, which must stay open until the child has started.
            weakref.finalize(popen, _native.Ticket.fileno, self.native)
        return _arrive, (DupFd(self.native.fileno()),)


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


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if not _native.is_in_arena(storage):
        return reduce_storage(storage)  # type: ignore[no-untyped-call]
    for ticket in _in_use.tickets:
        if stub := ticket.native.add(storage):
            return _redeem, (ticket, stub)
    _in_use.tickets.add(ticket := _Ticket(storage))
    return _redeem, (ticket, ticket.native.add(storage))


def _redeem(ticket: _native.ArrivedTicket, stub: list[int]) -> torch.UntypedStorage:
    return ticket.redeem(stub)


def install() -> None:
    # torch knows shared memory by its deleter, and has no hook for another kind.
    storages: Any = torch.UntypedStorage
    torchs_is_shared, torchs_share_memory = storages.is_shared, storages.share_memory_

    @functools.wraps(torchs_is_shared)
    def is_shared(self: torch.UntypedStorage) -> bool:
        return _native.is_in_arena(self) or bool(torchs_is_shared(self))

    @functools.wraps(torchs_share_memory)
    def share_memory_(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        return self if _native.is_in_arena(self) else torchs_share_memory(self, *args, **kwargs)

    storages.is_shared, storages.share_memory_ = is_shared, share_memory_
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    os.register_at_fork(after_in_child=lambda: _in_use.tickets.clear())
