"""`Queue`."""

import operator
import os
from collections.abc import Sequence
from multiprocessing.context import assert_spawning
from multiprocessing.reduction import DupFd
from typing import Any, Generic, TypeVar

import torch

from . import _native, _pickling
from ._multiprocessing import patch_torch

T = TypeVar("T")


class Queue(Generic[T]):
    """A `multiprocessing.Queue` whose tensors travel in shared memory.

    It has at most `maxsize` items, or any number if that is 0 or less. `put` also waits while
    1 GiB is queued. A `capacity` replaces that bound, and counts what has been received and is
    still held too.

    >>> queue = rp.shm.Queue(capacity="1MiB")
    >>> ours = queue.empty_tensor(2, dtype=torch.int64)
    >>> queue.put(ours)
    >>> _ = queue.get().fill_(7)
    >>> ours
    tensor([7, 7])
    """

    _pickler = _pickling.Pickler
    _shared: _native.Queue | None
    _at_close: tuple[int, bool]

    def __init__(self, maxsize: int = 0, *, capacity: int | str | None = None) -> None:
        self._attach(_native.Queue(max(operator.index(maxsize), 0), capacity))

    def _attach(self, native: _native.Queue) -> None:
        self._shared, self._patched = native, patch_torch()

    def _open(self) -> _native.Queue:
        if (native := self._shared) is None:
            raise ValueError(f"Queue {self!r} is closed")
        return native

    def put(self, obj: T, block: bool = True, timeout: float | None = None) -> None:
        """Adds `obj`, which from then on no longer depends on this process.

        Raises `queue.Full`, saying what holds the memory, if there is no room within `timeout`
        seconds, and `ValueError` at once if there never could be.
        """
        native, timeout = self._shared or self._open(), timeout if block else 0
        if not native.put_simple(obj, timeout):
            _pickling.send(obj, self._pickler, native.put, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """Removes the oldest item, or raises `queue.Empty` after `timeout` seconds."""
        item: T = (self._shared or self._open()).get_item(timeout if block else 0, _pickling.join)
        return item

    def put_nowait(self, obj: T) -> None:
        """`put(obj, False)`."""
        self.put(obj, False)

    def get_nowait(self) -> T:
        """`get(False)`."""
        return self.get(False)

    def empty_tensor(
        self,
        shape: int | Sequence[int],
        dtype: torch.dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> torch.Tensor:
        """A tensor that `put` shares instead of copying. Its values are not set.

        It waits for room, and fails, as `put` does.
        """
        return self._open().empty_tensor(shape, dtype, timeout)

    def qsize(self) -> int:
        """The number of items just now, or when it was closed."""
        return self._at_close[0] if self._shared is None else self._shared.qsize()

    def empty(self) -> bool:
        """Whether there is no item just now."""
        return self.qsize() == 0

    def full(self) -> bool:
        """Whether there are `maxsize` items just now."""
        return self._at_close[1] if self._shared is None else self._shared.full()

    def close(self) -> None:
        """Ends this process's use of the queue. Its items and its tensors are not affected."""
        self._at_close, self._shared = (self.qsize(), self.full()), None

    def join_thread(self) -> None:
        """Does nothing: `put` has no thread behind it to wait for."""

    def cancel_join_thread(self) -> None:
        """Does nothing, as for `join_thread`."""

    def __getstate__(self) -> list[Any]:
        assert_spawning(self)
        return [DupFd(fd) for fd in self._open().fds()]

    def __setstate__(self, state: list[Any]) -> None:
        fds = [duplicate.detach() for duplicate in state]
        try:
            self._attach(_native.Queue.from_fds(fds))
        finally:
            for fd in fds:
                os.close(fd)
