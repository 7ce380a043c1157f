"""`listen` and `connect`."""

from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple

import torch

from . import _native
from ._closable import Closable
from ._multiprocessing import patch_torch


class Message(NamedTuple):
    """What `Connection.recv` returns."""

    tensors: list[torch.Tensor]
    data: bytes


class Connection(Closable[_native.Connection]):
    """One end of a two-way channel for tensors and bytes. Nothing on it is pickled.

    A call that waits raises `TimeoutError` after `timeout` seconds.
    """

    def __init__(self, native: _native.Connection) -> None:
        super().__init__(native)
        self._patched = patch_torch()

    def send(
        self,
        *tensors: torch.Tensor,
        data: bytes | bytearray | memoryview = b"",
        timeout: float | None = None,
    ) -> None:
        """Sends dense tensors, and `data` with them, as one message.

        Raises `BrokenPipeError` if the other end has gone.
        """
        if not isinstance(data, bytes):
            data = memoryview(data).tobytes()
        self._open().send(tensors, data, timeout)

    def recv(self, timeout: float | None = None) -> Message:
        """The oldest message. After the last from an end that has gone, it raises `EOFError`."""
        return Message(*self._open().recv(timeout))

    def fileno(self) -> int:
        """A descriptor to poll, which is readable when there is something to receive."""
        return self._open().fileno()

    def empty_tensor(
        self,
        shape: int | Sequence[int],
        dtype: torch.dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> torch.Tensor:
        """A tensor that `send` shares instead of copying. Its values are not set."""
        return self._open().empty_tensor(shape, dtype, timeout)


class Listener(Closable[_native.Listener]):
    """Accepts connections from processes of the same user. Closing it removes its socket file."""

    def accept(self, timeout: float | None = None) -> Connection:
        """The next connection, or `TimeoutError` after `timeout` seconds.

        One with another version of the layout raises `ConnectionError`, and the listener goes on.
        """
        return Connection(self._open().accept(timeout))

    def fileno(self) -> int:
        """A descriptor to poll, which is readable when there is somebody to accept."""
        return self._open().fileno()


def listen(path: str | PathLike[str]) -> Listener:
    """Listens on a Unix socket at `path`, in place of one that a dead listener has left there."""
    return Listener(_native.Listener(path))


def connect(path: str | PathLike[str], *, capacity: int | str = "1GiB") -> Connection:
    """Connects to the listener at `path`, with a new arena of `capacity` each way.

    It does not wait to be accepted.
    """
    return Connection(_native.Connection(path, capacity))
