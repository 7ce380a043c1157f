"""`snapshot`: who holds every byte."""

import os
import sys
import types
from dataclasses import dataclass

from .._holders.census import Census
from .._holders.paths import collector_off
from .._holders.records import Device, Held, largest_first
from .._record.ranks import ranks_for
from . import files, saved
from .difference import difference
from .document import Document
from .page import framed, page
from .text import text

__all__ = ["Snapshot", "snapshot", "take"]


@dataclass(frozen=True, repr=False)
class Snapshot:
    """Who held the memory of tensors at one moment. It keeps none of it alive.

    One less an earlier one has the rows that changed, with what each gained or lost.
    """

    holders: list[Held]
    """Largest first. Each storage is in exactly one."""
    devices: list[Device]
    is_difference: bool = False

    def __sub__(self, earlier: "Snapshot") -> "Snapshot":
        if not isinstance(earlier, Snapshot):
            return NotImplemented
        change = difference(self._document(), earlier._document())
        return Snapshot(change.holders, change.devices, is_difference=True)

    def _document(self) -> Document:
        return Document(
            devices=self.devices, holders=self.holders, is_difference=self.is_difference
        )

    def __repr__(self) -> str:
        return text(self._document())

    def _repr_html_(self) -> str:
        return framed(self._document())

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes every row to a file, which `rtorchptr report` shows again."""
        files.write(path, saved.dumps(self._document()))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no network."""
        files.write(path, page(self._document()))


def snapshot() -> Snapshot:
    """Who holds the memory of every tensor, on the CPU and each GPU. It needs no tracking.

    >>> before = rp.memory.snapshot()
    >>> rows = [torch.zeros(1024, 1024)[0] for _ in range(3)]
    >>> print(rp.memory.snapshot() - before)
    cpu  +12 MiB in tensors
         +12 MiB  rows[*]  views that use under 1% of their storages
    """
    return take(sys._getframe(1).f_code.co_filename)


def take(users_file: str, failed: types.TracebackType | None = None) -> Snapshot:
    with collector_off():
        census = Census(ranks_for(users_file), failed)
        rows = census.rows(census.blocks) + census.unseen()
        return Snapshot(largest_first(rows + census.chains()), census.devices(rows))
