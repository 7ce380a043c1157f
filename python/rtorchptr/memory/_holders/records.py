"""What a snapshot is made of."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

__all__ = ["Category", "Device", "Held", "largest_first", "printable"]

_ITEM = re.compile(r"""\[(?:'.*?'|".*?"|[^\]]*)\]""")
Category = Literal["parameters", "buffers", "gradients", "optimiser state", "activations", "other"]


@dataclass(frozen=True, slots=True)
class Held:
    """The `count` storages on one device that `path` keeps alive. `[*]` stands for many items."""

    path: str
    device: str
    nbytes: int
    count: int
    category: Category = "other"
    note: str = ""

    @property
    def loose_path(self) -> str:
        """With `[*]` for every item, so that it stays the same as a container fills."""
        return _ITEM.sub("[*]", self.path)

    @property
    def remark(self) -> str:
        """The category and the note, as they are printed."""
        return ", ".join(it for it in (self.category, self.note) if it and it != "other")


@dataclass(frozen=True, slots=True)
class Device:
    """The memory of one device, such as `"cpu"` or `"cuda:0"`."""

    name: str
    nbytes: int
    """In tensors, and whatever else torch's allocator has handed out."""
    cached_bytes: int = 0
    """Freed, and kept by the allocator for reuse."""
    fragmented_bytes: int = 0
    """The part of that which lies between live blocks, and cannot be given back."""
    outside_bytes: int = 0
    """What a GPU has in use beyond all that: its context, other libraries and other processes."""
    garbage_bytes: int = 0
    """The part of `nbytes` that only reference cycles of Python objects hold."""


def largest_first(rows: Iterable[Held]) -> list[Held]:
    return sorted(rows, key=lambda it: (-it.nbytes, it.path))


def printable(text: str) -> str:
    """So that nothing in a name can start a line or command a terminal."""
    return text if text.isprintable() else "".join(it if it.isprintable() else "?" for it in text)
