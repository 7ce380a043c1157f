"""What `track` found, as values, as text and as JSON."""

import json
import linecache
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ._holders import Holders, holders_of_all
from ._native import Tracker, format_size
from ._records import Allocation, Sample, Share

if TYPE_CHECKING:
    from ._native import _Shares

__all__ = ["Report"]

JSON_VERSION = 1
# How many lines of source each list shows, and how many holders for each of those.
LINES_SHOWN = 10
HOLDERS_SHOWN = 3


@dataclass(frozen=True)
class _Findings:
    live: list[Allocation]
    peak_bytes: int
    peak: list[Share]
    timeline: list[Sample]


def _read(tracker: Tracker) -> _Findings:
    def shares(rows: "_Shares") -> list[Share]:
        return [Share(nbytes, count, *where) for where, nbytes, count in rows]

    live, peak_bytes, peak, timeline = tracker.read()
    return _Findings(
        [Allocation(nbytes, *where, block) for where, nbytes, block in live],
        peak_bytes,
        shares(peak),
        [Sample(seconds, nbytes, shares(rows)) for seconds, nbytes, rows in timeline],
    )


class Report:
    """What was allocated inside `track`: so far, or as it stood at the end of the block.

    Printing it also looks for the holders of the largest entries. It keeps no tensor alive.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._source: Tracker | _Findings = tracker

    def _findings(self) -> _Findings:
        source = self._source
        return _read(source) if isinstance(source, Tracker) else source

    def _finish(self) -> None:
        self._source = self._findings()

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
        """The most that was alive at once."""
        return self._findings().peak_bytes

    @property
    def peak(self) -> list[Share]:
        """What made up the peak, by line, largest first."""
        return self._findings().peak

    @property
    def timeline(self) -> list[Sample]:
        """Memory over time, in up to 1,024 equal intervals."""
        return self._findings().timeline

    def __repr__(self) -> str:
        return f"<Report: peak {format_size(self.peak_bytes)}, live {format_size(self.live_bytes)}>"

    def __str__(self) -> str:
        findings = self._findings()
        return f"{describe_peak(findings.peak)}\n{describe_live(findings.live)}"

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Writes everything to a file, in a format that its `version` key names."""
        findings = self._findings()
        largest = findings.live[:LINES_SHOWN]
        live: list[dict[str, object]] = [
            {"nbytes": entry.nbytes, "file": entry.file, "line": entry.line}
            for entry in findings.live
        ]
        for entry, found in zip(live, holders_of_all(largest), strict=False):
            entry["holders"] = [asdict(holder) for holder in found]
        document = {
            "version": JSON_VERSION,
            "live_bytes": sum(entry.nbytes for entry in findings.live),
            "live": live,
            "peak_bytes": findings.peak_bytes,
            "peak": [asdict(share) for share in findings.peak],
            "timeline": [asdict(sample) for sample in findings.timeline],
        }
        Path(path).write_text(json.dumps(document) + "\n")

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Draws memory over time by source line. It needs the extra `rtorchptr[plot]`."""
        from ._plot import draw

        draw([(sample, labelled(sample.largest)) for sample in self.timeline], path)


def labelled(shares: list[Share]) -> dict[str, int]:
    return {_label(share.file, share.line): share.nbytes for share in shares}


def _label(file: str | None, line: int | None) -> str:
    if file is None:
        return "outside Python"
    short = file
    # The working folder may have been deleted.
    with suppress(OSError):
        short = file.removeprefix(os.getcwd() + os.sep)
    return f"{short}:{line}  {_source(file, line)}".rstrip()


def _source(file: str, line: int | None) -> str:
    text = linecache.getline(file, line or 0).strip()
    return text if len(text) <= 70 else text[:67] + "..."


def _rows(title: str, shares: list[Share], reasons: list[Holders]) -> Iterator[str]:
    yield f"{title}: {format_size(sum(share.nbytes for share in shares))}"
    for position, share in enumerate(shares[:LINES_SHOWN]):
        count = f"in {share.count:,}"
        yield f"{format_size(share.nbytes):>12} {count:<8} {_label(share.file, share.line)}"
        for holder in reasons[position][:HOLDERS_SHOWN] if reasons else ():
            yield f"{'':22}held by {holder}"
    if rest := shares[LINES_SHOWN:]:
        yield f"{format_size(sum(share.nbytes for share in rest)):>12} on other lines"


def describe_peak(peak: list[Share]) -> str:
    return "\n".join(_rows("Peak", peak, []))


def describe_live(live: list[Allocation]) -> str:
    """By line, each with the holders of its largest allocation."""
    by_line = defaultdict(list)
    for entry in live:
        by_line[entry.file, entry.line].append(entry)
    shares = [
        Share(sum(entry.nbytes for entry in entries), len(entries), *where)
        for where, entries in by_line.items()
    ]
    shares.sort(key=lambda share: -share.nbytes)
    largest = [by_line[share.file, share.line][0] for share in shares[:LINES_SHOWN]]
    return "\n".join(_rows("Still alive", shares, holders_of_all(largest)))
