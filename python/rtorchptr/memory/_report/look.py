"""One look at the heap, joined with what a tracker has recorded."""

import types
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from .._holders.census import Block, Census, out_of_sight
from .._holders.notes import IN_NATIVE
from .._holders.paths import NATIVE, collector_off
from .._holders.records import Held, largest_first
from .._record import resident
from .._record.findings import Findings
from .._record.ranks import Ranks
from .._record.records import Allocation, Site, Source

__all__ = ["RUNNING", "UNTRACKED", "Look", "category_of"]

# How many lines of source get their holders.
LINES = 30
RUNNING = "a value not yet assigned"
# Stands for the line of what no tracker hears of, such as a tensor from numpy or a chain of nodes.
UNTRACKED = Site(None, None, "cpu", "wrapped")
# The functions of torch's that a backward pass allocates under.
_BACKWARD = "_engine_run_backward", "_make_grads"


class Look:
    """Who holds each line's memory. It keeps none of that alive.

    That of a whole run also has the memory that no tracker hears of. `untracked` has
    the rows of that, less the blocks that were among the `addresses` of a look `before`.
    """

    def __init__(
        self,
        findings: Findings,
        ranks: Ranks,
        also: Iterable[Site] = (),
        *,
        is_whole_run: bool = False,
        failed: types.TracebackType | None = None,
        before: frozenset[int] = frozenset(),
    ) -> None:
        self.seconds = findings.seconds
        with collector_off():
            self._join(Census(ranks, failed), findings, also, is_whole_run, before)

    def _join(
        self,
        census: Census,
        findings: Findings,
        also: Iterable[Site],
        is_whole_run: bool,
        before: frozenset[int],
    ) -> None:
        blocks = defaultdict[Site, dict[int, Block]](dict)
        # What no tensor has.
        self.unseen = defaultdict[Site, list[Allocation]](list)
        # By the number of a source, the bytes of each category.
        self.categories = defaultdict[int, Counter[str]](Counter)
        for entry in (it for it in findings.live if it.alive):
            source = entry._source
            if block := census.block_at(entry.address):
                blocks[source.site][block.address] = block
                self.categories[source.number][block.group.category] += entry.nbytes
            else:
                self.unseen[source.site].append(entry)

        recorded = {address: it for some in blocks.values() for address, it in some.items()}
        others = [it for it in census.blocks if it.address not in recorded]
        spans = (it.span for it in others if it.group.device == "cpu")
        self.unrecorded = resident.by_kind(spans)
        if is_whole_run:
            rows = census.rows(census.blocks) + census.unseen()
        else:
            unseen = [it for some in self.unseen.values() for it in some]
            rows = census.rows(recorded.values()) + _out_of_sight(unseen)
        self.holders = largest_first(rows + (chains := census.chains()))
        self.devices = census.devices(rows)

        sizes = Counter[Site]()
        for entry in findings.live:
            sizes[entry._source.site] += entry.nbytes
        self.by_site = {
            site: largest_first(
                census.rows(blocks[site].values()) + _out_of_sight(self.unseen[site])
            )
            for site in {*also, *(site for site, _ in sizes.most_common(LINES))}
        }
        self.untracked = census.rows(it for it in others if it.address not in before)
        self.addresses = frozenset(it.address for it in others)
        if is_whole_run:
            self.by_site[UNTRACKED] = largest_first(self.untracked + chains)

    def in_passing(self) -> None:
        """A program is stopped just after an allocation, when the result has no name yet."""
        for rows in self.holders, *self.by_site.values():
            rows[:] = [
                replace(it, path=RUNNING, note="")
                if it.path == NATIVE and IN_NATIVE in it.note
                else it
                for it in rows
            ]


def _out_of_sight(entries: list[Allocation]) -> list[Held]:
    sizes = defaultdict[str, list[int]](list)
    for entry in entries:
        sizes[entry.device].append(entry.nbytes)
    return [out_of_sight(device, sum(some), len(some)) for device, some in sizes.items()]


def category_of(source: Source, nbytes: int, seen: Counter[str] | None) -> Counter[str]:
    """Shares out some bytes as a source's were when last seen. Temporaries never are, and go by
    what was running."""
    running = (
        "gradients"
        if source.innermost in _BACKWARD
        else "activations"
        if source.modules
        else "other"
    )
    parts = Counter[str]()
    for category, size in (seen or {}).items():
        parts[running if category == "other" else category] += nbytes * size // seen.total()  # type: ignore[union-attr]
    parts[max(parts, key=parts.__getitem__, default=running)] += nbytes - parts.total()
    return parts
