"""What connections, listeners, publishers and subscribers have in common."""

from typing import Generic, Self, TypeVar

Native = TypeVar("Native")


class Closable(Generic[Native]):
    """Owns something native that is closed by being dropped."""

    def __init__(self, native: Native) -> None:
        self._socket: Native | None = native

    def _open(self) -> Native:
        if (native := self._socket) is None:
            raise ValueError(f"this {type(self).__name__} is closed")
        return native

    def close(self) -> None:
        """Closes it, once any call that another thread is making has returned."""
        self._socket = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
