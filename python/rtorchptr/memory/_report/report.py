"""What `track` found."""

import json
import linecache
import os

from .._native import Tracker, format_size, has_lines
from .._record.findings import Findings, read
from .._record.modules import ModuleNames
from .._record.records import Allocation, LineTotal, Sample
from . import saved, text
from .document import describe
from .page import page

__all__ = ["Report"]


class Report:
    """The memory that came inside `track`: so far, or as it stood at the end of the block.

    `live`, `peak` and `timeline` are of what torch's allocator handed out. Those that start with
    `all_` add wrapped, shared and mapped memory. Printing it also looks for the holders of the
    largest entries. It keeps no tensor alive.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._final: Findings | None = None

    def _findings(self) -> Findings:
        if self._final is not None:
            return self._final
        has_ended = not self._tracker.is_running
        findings = read(self._tracker, ModuleNames())
        self._final = findings if has_ended else None
        return findings

    @property
    def live(self) -> list[Allocation]:
        """The allocations that are still alive, largest first."""
        return [entry for entry in self.all_live if entry.kind == "allocated"]

    @property
    def live_bytes(self) -> int:
        """The size of all those."""
        return sum(entry.nbytes for entry in self.live)

    @property
    def peak_bytes(self) -> int:
        """The most that was alive at once."""
        return self._findings().peak_bytes

    @property
    def peak(self) -> list[LineTotal]:
        """What made up the peak, by line, largest first."""
        return self._findings().peak

    @property
    def timeline(self) -> list[Sample]:
        """Memory over time, in up to 1,024 equal intervals."""
        return self._findings().timeline

    @property
    def all_live(self) -> list[Allocation]:
        """As `live`, with memory of every `kind`."""
        return self._findings().all_live

    @property
    def all_peak_bytes(self) -> int:
        """As `peak_bytes`, with memory of every kind."""
        return self._findings().all_peak_bytes

    def __repr__(self) -> str:
        return f"<Report: peak {format_size(self.peak_bytes)}, live {format_size(self.live_bytes)}>"

    def __str__(self) -> str:
        return text.text(describe(self._findings(), {}))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes everything to a file, in a format that its `version` key names."""
        document = describe(self._findings(), {}, has_blocks=True)
        saved.write(path, json.dumps(document) + "\n")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no network: a timeline, a flame graph and the holders."""
        saved.write(path, page(describe(self._findings(), {})))

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Draws memory over time by source line. It needs the extra `rtorchptr[plot]`."""
        from .plot import draw

        timeline = [
            (it, {_label(share): share.nbytes for share in it.largest}) for it in self.timeline
        ]
        draw(timeline, path)


def _label(share: LineTotal) -> str:
    source = linecache.getline(share.file or "", share.line or 0).strip()
    row = {"file": share.file, "line": share.line, "source": source, "has_lines": has_lines()}
    return text.label(row)
