"""`listen` and `connect`."""

from collections.abc import Sequence
from os import PathLike
from typing import Generic, NamedTuple, Self, TypeVar

import torch

from . import _native

Native = TypeVar("Native", _native.Listener, _native.Connection)


class Message(NamedTuple):
    """What `Connection.recv` returns."""

    tensors: list[torch.Tensor]
    data: bytes


class _Socket(Generic[Native]):
    def __init__(self, native: Native) -> None:
        self._socket: Native | None = native

    def _open(self) -> Native:
        if (native := self._socket) is None:
            raise ValueError(f"this {type(self).__name__} is closed")
        return native

    def fileno(self) -> int:
        """A descriptor to poll, which is readable when there is something to accept or receive."""
        return self._open().fileno()

    def close(self) -> None:
        """Closes it, once any call that another thread is making has returned."""
        self._socket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Connection(_Socket[_native.Connection]):
    """One end of a two-way channel for tensors and bytes. Nothing on it is pickled.

    A call that waits raises `TimeoutError` after `timeout` seconds.
    """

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

    def empty_tensor(
        self,
        shape: int | Sequence[int],
        dtype: torch.dtype | None = None,
        *,
        timeout: float | None = None,
    ) -> torch.Tensor:
        """A tensor that `send` shares instead of copying. Its values are not set."""
        return self._open().empty_tensor(shape, dtype, timeout)


class Listener(_Socket[_native.Listener]):
    """Accepts connections from processes of the same user. Closing it removes its socket file."""

    def accept(self, timeout: float | None = None) -> Connection:
        """The next connection, or `TimeoutError` after `timeout` seconds.

        One with another version of the layout raises `ConnectionError`, and the listener goes on.
        """
        return Connection(self._open().accept(timeout))


def listen(path: str | PathLike[str]) -> Listener:
    """Listens on a Unix socket at `path`, in place of one that a dead listener has left there."""
    return Listener(_native.Listener(path))


def connect(path: str | PathLike[str], *, capacity: int | str = "1GiB") -> Connection:
    """Connects to the listener at `path`, with a new arena of `capacity` each way.

    It does not wait to be accepted.
    """
    return Connection(_native.Connection(path, capacity))
