"""A tracker's numbers, as records."""

import functools
from collections import Counter
from collections.abc import Iterable

from .._native import Tracker
from . import cells, compiled
from .modules import ModuleNames
from .records import KINDS, Allocation, Frame, LineTotal, Sample, Site, Source

__all__ = ["Findings", "Part", "by_line"]

# Some memory from one source: its size, and the number of its blocks.
Part = tuple[Source, int, int]


def _device(number: int) -> str:
    return "cpu" if number < 0 else f"cuda:{number}"


def by_line(parts: Iterable[Part]) -> list[LineTotal]:
    sizes, counts = Counter[Site](), Counter[Site]()
    for source, nbytes, count in parts:
        sizes[source.site] += nbytes
        counts[source.site] += count
    return [LineTotal(nbytes, counts[site], *site) for site, nbytes in sizes.most_common()]


class Findings:
    """One reading. The long lists are made when they are first asked for."""

    def __init__(self, tracker: Tracker, names: ModuleNames) -> None:
        (sites, self._live, peaks, self._samples), (spots, stacks) = tracker.read()
        frames = dict(
            enumerate((Frame(cells.name_of(file), line, name) for file, line, name in spots), 1)
        )
        # Where a graph does not say which line it was made from, its caller's stands for it.
        for _, calls, _ in stacks:
            for at in reversed(range(len(calls))):
                if compiled.is_generated(frame := frames[calls[at]]):
                    caller = frames[calls[min(at + 1, len(calls) - 1)]]
                    frames[calls[at]] = compiled.original(frame) or caller
        self.sources = []
        for number, (kind, device, spot, stack) in enumerate(sites):
            file, line = (frames[spot].file, frames[spot].line) if spot else (None, None)
            innermost, calls, modules = stacks[stack - 1] if stack else (0, [], [])
            site, callers = Site(file, line, _device(device), KINDS[kind]), reversed(calls)
            running = frames[innermost].function if innermost else ""
            source = Source(
                number, site, tuple(frames[it] for it in callers), running, modules[::-1], names
            )
            self.sources.append(source)
        # That of all devices together, and that of each.
        self.peak = self._parts(peaks[0][1]) if peaks else []
        self.peaks = {_device(it): self._parts(parts) for it, parts in peaks if it is not None}
        self.seconds = self._samples[-1][0] if self._samples else 0.0
        self.peak_bytes = sum(nbytes for _, nbytes, _ in self.peak)

    def _parts(self, totals: list[tuple[int, int, int]]) -> list[Part]:
        return [(self.sources[number], nbytes, count) for number, nbytes, count in totals]

    @functools.cached_property
    def live(self) -> list[Allocation]:
        """Largest first."""
        sources = self.sources
        return [
            Allocation(nbytes, *sources[number].site, address, serial, sources[number])
            for number, address, nbytes, serial in self._live
        ]

    @functools.cached_property
    def timeline(self) -> list[Sample]:
        return [
            Sample(
                seconds,
                nbytes,
                [LineTotal(n, count, *it.site) for it, n, count in self._parts(totals)],
            )
            for seconds, nbytes, _, totals in self._samples
        ]

    def histories(self) -> dict[Site, list[tuple[float, int]]]:
        """What each of the largest lines had, in the intervals in which anything was allocated."""
        busy: list[tuple[float, Counter[Site]]] = []
        for seconds, _, is_quiet, totals in self._samples:
            if not is_quiet:
                busy.append((seconds, sizes := Counter[Site]()))
                for number, nbytes, _ in totals:
                    sizes[self.sources[number].site] += nbytes
        return {
            site: [(seconds, sizes.get(site, 0)) for seconds, sizes in busy]
            for site in {site for _, sizes in busy for site in sizes}
        }
