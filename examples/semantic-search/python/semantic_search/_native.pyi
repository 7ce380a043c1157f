from collections.abc import Callable
from os import PathLike
from typing import Self, final, type_check_only

import torch

__all__ = ["Index", "Server", "counters", "map_weights"]

@final
class Index:
    def __new__(cls, width: int) -> Self: ...
    def add(self, batch: torch.Tensor) -> None: ...
    def search(self, query: torch.Tensor, count: int) -> list[tuple[int, float]]: ...
    @property
    def nbytes(self) -> int: ...

@final
@type_check_only
class Totals:
    requests: int
    batches: int
    copied: int

@final
class Server:
    def __new__(
        cls, embed: Callable[[list[str]], torch.Tensor], port: int, queue: int = 256
    ) -> Self: ...
    @property
    def port(self) -> int: ...
    def stop(self) -> Totals: ...

def map_weights(path: str | PathLike[str]) -> dict[str, torch.Tensor]: ...
def counters() -> dict[str, int]: ...
