from collections.abc import Iterable
from typing import Self, SupportsIndex, final

import torch

from .._native import MaybeOwned, TensorPtr

__all__ = ["Recorder", "pinned_empty", "record_stream"]

def record_stream(t: torch.Tensor | TensorPtr | MaybeOwned, stream: torch.Stream) -> None: ...
def pinned_empty(
    shape: SupportsIndex | Iterable[SupportsIndex], *, dtype: torch.dtype | None = None
) -> torch.Tensor: ...

@final
class Recorder:
    def __new__(cls, limit: int) -> Self: ...
    @property
    def seen(self) -> int: ...
    def take(self) -> list[tuple[str, int, int, int | None, int | None, int | None]]: ...
    def stop(self) -> None: ...
