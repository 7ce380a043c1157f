"""`snapshot`: who holds every byte."""

import os
import sys
import types
from collections import defaultdict
from dataclasses import astuple, dataclass, replace

from .._holders.census import Census
from .._holders.paths import collector_off
from .._holders.records import Device, Held, largest_first
from .._record.ranks import ranks_for
from . import saved
from .document import Document
from .page import page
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
        changes = _changes(self.holders, earlier.holders)
        now, then = ({it.name: astuple(it)[1:] for it in each.devices} for each in (self, earlier))
        none = astuple(Device("", 0))[1:]
        devices = [
            Device(it, *(a - b for a, b in zip(now.get(it, none), then.get(it, none), strict=True)))
            for it in now | then
        ]
        return Snapshot(changes, devices, is_difference=True)

    def _document(self) -> Document:
        return Document(
            devices=self.devices, holders=self.holders, is_difference=self.is_difference
        )

    def __repr__(self) -> str:
        return text(self._document())

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes every row to a file, which `rtorchptr report` shows again."""
        saved.write(path, saved.dumps(self._document()))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no network."""
        saved.write(path, page(self._document()))


def _changes(now: list[Held], then: list[Held]) -> list[Held]:
    """A row that has become several, as `cache[0]` does `cache[*]`, is still the same row."""
    in_both = {it.path for it in now} & {it.path for it in then}
    loose_now, loose_then = (
        {it.loose_path for it in each if it.path not in in_both} for each in (now, then)
    )
    groups = defaultdict[tuple[str, str, str, bool], list[tuple[int, Held]]](list)
    for sign, row in [*((1, it) for it in now), *((-1, it) for it in then)]:
        loose = row.loose_path
        is_renamed = row.path not in in_both and loose in loose_now and loose in loose_then
        groups[loose if is_renamed else row.path, row.device, row.category, row.count == 0].append(
            (sign, row)
        )
    changes = []
    for (name, *_), rows in groups.items():
        nbytes = sum(sign * it.nbytes for sign, it in rows)
        count = sum(sign * it.count for sign, it in rows)
        changes += [replace(rows[0][1], path=name, nbytes=nbytes, count=count)] if nbytes else []
    return largest_first(changes)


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
