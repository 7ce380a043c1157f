"""What `track` found."""

import os
from collections import Counter
from typing import Any

from .._native import Tracker, format_size
from .._record.findings import Findings, by_line
from .._record.growth import growing
from .._record.modules import ModuleNames
from .._record.ranks import Ranks
from .._record.records import Allocation, LineTotal, Sample, Site
from . import files, saved, words
from .describe import describe, line_at
from .document import Document
from .earlier import Earlier
from .look import Look
from .page import framed, page
from .text import text

__all__ = ["Report"]


class Report:
    """The memory that came inside `track`: so far, or as it stood at the end of the block.

    Printing it also looks for the holders of what is alive. It keeps no tensor alive.
    """

    def __init__(self, ranks: Ranks, tracker: Tracker) -> None:
        self._ranks, self._tracker = ranks, tracker
        self._final: Findings | None = None

    def _findings(self) -> Findings:
        if self._final is not None:
            return self._final
        has_ended = not self._tracker.is_running
        findings = Findings(self._tracker, ModuleNames())
        self._final = findings if has_ended else None
        return findings

    def _document(self) -> Document:
        findings = self._findings()
        look = Look(findings, self._ranks, (site for site, *_ in growing(findings)))
        (earlier := Earlier()).add(look)
        return describe(findings, earlier, look)

    @property
    def live(self) -> list[Allocation]:
        """The allocations that are still alive, largest first."""
        return self._findings().live

    @property
    def live_bytes(self) -> int:
        """The size of all those."""
        return sum(entry.nbytes for entry in self.live)

    @property
    def peak_bytes(self) -> int:
        """The most that was alive at once, on all devices together."""
        return self._findings().peak_bytes

    @property
    def device_peaks(self) -> dict[str, int]:
        """The most that was alive at once on each device, such as `"cpu"` or `"cuda:0"`."""
        peaks = self._findings().peaks
        return {device: sum(nbytes for _, nbytes, _ in parts) for device, parts in peaks.items()}

    @property
    def peak(self) -> list[LineTotal]:
        """What made up the peak, by line, largest first."""
        return by_line(self._findings().peak)

    @property
    def timeline(self) -> list[Sample]:
        """Memory over time, in up to 1,024 equal intervals."""
        return self._findings().timeline

    def __repr__(self) -> str:
        return f"<Report: peak {format_size(self.peak_bytes)}, live {format_size(self.live_bytes)}>"

    def __str__(self) -> str:
        return text(self._document())

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return framed(self._document())

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes everything to a file, in a format that its `version` key names."""
        files.write(path, saved.dumps(self._document()))

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no network: the holders, a timeline and a flame graph."""
        files.write(path, page(self._document()))

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Draws memory over time by source line. It needs matplotlib."""
        from .plot import draw

        timeline = []
        for sample in self.timeline:
            timeline.append((sample, sizes := Counter[str]()))
            for share in sample.largest:
                sizes[_label(share)] += share.nbytes
        draw(timeline, path)


def _label(it: LineTotal) -> str:
    return words.label(line_at(Site(it.file, it.line, it.device, it.kind), 0, 0, {}))
