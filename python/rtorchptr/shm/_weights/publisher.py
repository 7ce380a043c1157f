"""`Publisher`."""

import operator
from collections.abc import Mapping
from os import PathLike

import torch

from .. import _native
from .._closable import Closable
from .state import flatten, state_of

__all__ = ["Publisher"]


class Publisher(Closable[_native.Publisher]):
    """Offers versions of a model's weights to any `Subscriber` of the same user.

    It listens at `path`, in place of a socket that a dead publisher has left there. Closing it
    removes that file, and leaves the subscribers with its last version.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, rp.shm.Publisher(f"{folder}/w") as publisher:
    ...     publisher.publish({"bias": torch.ones(2)})
    ...     rp.shm.Subscriber(f"{folder}/w").latest()
    1
    {'bias': tensor([1., 1.])}
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        super().__init__(_native.Publisher(path))

    def publish(
        self,
        weights: torch.nn.Module | Mapping[str, object],
        *,
        number: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> int:
        """Copies a state dict, or a module's with all its buffers, into a new version.

        Returns its number: `number`, or else one more than the last. Tied weights are stored once.
        With `dtype`, floating-point tensors are converted to that.
        """
        native = self._open()
        if number is not None and not 0 <= operator.index(number) < 1 << 64:
            raise ValueError(f"number must be from 0 to 2**64 - 1, not {number}")
        if dtype is not None and not getattr(dtype, "is_floating_point", False):
            raise TypeError(f"dtype must be a floating-point torch.dtype, not {dtype!r}")
        if not isinstance(weights, torch.nn.Module | Mapping):
            raise TypeError(f"expected a module or a state dict, not {type(weights).__name__}")
        state = state_of(weights) if isinstance(weights, torch.nn.Module) else weights
        return native.publish(flatten(state, dtype), number)
