"""`List`."""

import array
import io
import pickle
from collections.abc import Iterable, Sequence
from itertools import accumulate, repeat
from typing import Any, Self, TypeVar

import numpy as np
import torch

from .._native import to_numpy
from . import _native
from ._multiprocessing import empty

__all__ = ["List"]

T_co = TypeVar("T_co", covariant=True)


class List(_native.Items, Sequence[T_co]):
    """A read-only sequence in shared memory, for what a dataset would keep in a Python list.

    Reading a list's items changes their reference counts, so each of a loader's workers copies its
    pages. This keeps pickles instead, which every process shares. Each read gives a new object.

    >>> names = rp.shm.List(f"image-{it}.jpg" for it in range(3))
    >>> len(names), names[-1]
    (3, 'image-2.jpg')
    """

    _tensors: tuple[torch.Tensor, torch.Tensor]

    def __new__(cls, items: Iterable[T_co] = ()) -> Self:
        file = io.BytesIO()
        sizes = map(file.write, map(pickle.dumps, items, repeat(pickle.HIGHEST_PROTOCOL)))
        bounds = array.array("q", accumulate(sizes, initial=0))
        return cls._over(np.frombuffer(file.getbuffer(), np.uint8), np.frombuffer(bounds, np.int64))

    @classmethod
    def _over(cls, pickles: Any, bounds: Any) -> Self:
        """Each is a tensor or an array, and is copied unless it is in shared memory."""
        tensors = _shared(pickles, torch.uint8), _shared(bounds, torch.int64)
        new = _native.Items.__new__(cls, *map(to_numpy, tensors))
        new._tensors = tensors
        return new

    def __reduce__(self) -> Any:
        return self._over, self._tensors

    def __repr__(self) -> str:
        return f"<List of {len(self):,} items>"


def _shared(values: Any, dtype: torch.dtype) -> torch.Tensor:
    if isinstance(values, torch.Tensor) and _native.is_in_arena(values.untyped_storage()):
        return values
    tensor = empty(len(values), dtype)
    to_numpy(tensor)[:] = np.asarray(values)
    return tensor
