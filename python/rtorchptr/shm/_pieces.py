"""A pickle as a file of pieces, so that large `bytes` in it are copied only into and out of the
arena."""

import io
from typing import Any

import torch

from .._native import to_memoryview, wrap

__all__ = ["LARGE", "Reader", "Writer", "as_tensor"]

# A smaller array or piece is quicker in the pickle.
LARGE = 64 << 10
# Before this, torch has a limit on read-only memory that `wrap` would warn of.
_WRAPS_READ_ONLY = torch.__version__ >= "2.13"


def as_tensor(flat: Any) -> torch.Tensor:
    view = memoryview(flat)
    return wrap(bytearray(view) if view.readonly and not _WRAPS_READ_ONLY else flat)


class Writer:
    """The pickler writes a large `bytes` by itself, with no copy."""

    def __init__(self) -> None:
        self.pieces: list[bytes | bytearray] = []
        self.write = self.pieces.append


class Reader(io.RawIOBase):
    def __init__(self, pieces: list[torch.Tensor]) -> None:
        self._left = [to_memoryview(it).cast("B") for it in reversed(pieces)]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left:
            return 0
        count = min(len(piece := self._left.pop()), len(buffer))
        buffer[:count] = piece[:count]
        self._left += [piece[count:]] * (count < len(piece))
        return count
