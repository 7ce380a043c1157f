"""A report as plain data. It is what the JSON has, and what the text and the page are made from."""

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any

from .._holders.search import Holders, holders_of_all
from .._native import has_lines
from .._record import resident
from .._record.findings import Findings, Site
from .._record.growth import growing
from .._record.records import Allocation, LineTotal, Stack

__all__ = ["VERSION", "Document", "Row", "describe", "holders_by_site"]

# Keys may be added under one version, and never change their meaning.
VERSION = 1
# How many lines of source get their holders, and how many of a line's stacks are kept.
LINES = 10
STACKS = 200

Document = dict[str, Any]
# One line's memory of one kind.
Row = dict[str, Any]
Known = Mapping[Site, Holders]


def _row(site: Site, nbytes: int, count: int, known: Known) -> Row:
    kind, file, line = site
    text = linecache.getline(file, line or 0).strip() if file else ""
    holders = [asdict(holder) for holder in known.get(site, ())]
    row = {"kind": kind, "file": file, "line": line, "source": text, "holders": holders}
    return row | {"nbytes": nbytes, "count": count, "stacks": [], "has_lines": has_lines()}


def _rows(parts: Iterable[tuple[str, Stack, int, int]], known: Known) -> list[Row]:
    sums = defaultdict[Site, dict[Stack, tuple[int, int]]](dict)
    for kind, stack, nbytes, count in parts:
        stacks = sums[kind, stack.file, stack.line]
        before = stacks.get(stack, (0, 0))
        stacks[stack] = before[0] + nbytes, before[1] + count
    every = [stack for stacks in sums.values() for stack in stacks]
    if every:
        every[0].names.learn(call for stack in every for call in stack.modules[-1:])
    rows = []
    for site, stacks in sums.items():
        nbytes, count = map(sum, zip(*stacks.values(), strict=True))
        rows.append(row := _row(site, nbytes, count, known))
        for stack, (nbytes, count) in sorted(stacks.items(), key=lambda it: -it[1][0])[:STACKS]:
            frames = [[it.file, it.line, it.function] for it in stack.frames]
            module = stack.names.of(stack.modules)
            row["stacks"].append(
                {"nbytes": nbytes, "count": count, "module": module, "frames": frames}
            )
    return sorted(rows, key=lambda row: -row["nbytes"])


def holders_by_site(
    live: list[Allocation],
    also: Iterable[Site] = (),
    only_in: Callable[[str], bool] | None = None,
) -> dict[Site, Holders]:
    targets = _targets(live, also, {})
    return dict(zip(targets, holders_of_all(list(targets.values()), only_in), strict=True))


def _targets(
    live: list[Allocation], also: Iterable[Site], unrecorded: resident.Spans
) -> dict[Site, Allocation | range]:
    """The largest block of each of the largest lines. `live` is largest first."""
    targets: dict[Site, Allocation | range] = {}
    sizes = defaultdict[Site, int](int)
    for entry in live:
        targets.setdefault(site := (entry.kind, entry.file, entry.line), entry)
        sizes[site] += entry.nbytes
    for kind, spans in unrecorded.items():
        targets[kind, None, None] = max(spans, key=len)
        sizes[kind, None, None] += sum(map(len, spans))
    largest = sorted(sizes, key=lambda site: -sizes[site])[:LINES]
    return {site: targets[site] for site in [*largest, *also] if site in targets}


def live_rows(live: list[Allocation], known: Known | None = None) -> list[Row]:
    known = holders_by_site(live) if known is None else known
    return _rows(((it.kind, it._stack, it.nbytes, 1) for it in live), known)


def peak_rows(findings: Findings, known: Known, every_kind: bool = True) -> list[Row]:
    if every_kind:
        return _rows(findings.all_peak, known)
    return [
        _row(("allocated", it.file, it.line), it.nbytes, it.count, known) for it in findings.peak
    ]


def describe(
    findings: Findings,
    near_peak: Known,
    *,
    is_quick: bool = False,
    is_whole_run: bool = False,
    has_blocks: bool = False,
) -> Document:
    """A quick one goes through none of Python's objects, and has only the holders near the peak."""
    live, rising = findings.all_live, growing(findings)
    spans: resident.Spans = defaultdict(list)
    for entry in live:
        spans[entry.kind].append(range(entry.address, entry.address + entry.nbytes * entry.alive))
    others = {} if is_quick else resident.unrecorded(it for each in spans.values() for it in each)
    for kind, more in others.items():
        spans[kind] += more
    # In a whole run these are the script's own, from some library that has not told us.
    listed = {kind: it for kind, it in others.items() if is_whole_run and kind != "earlier"}

    sites = [site for site, *_ in rising[:LINES]]
    blocks = [entry for entry in live if entry.kind == "allocated"]
    targets = _targets(live, sites, listed)
    found = [] if is_quick else holders_of_all([*targets.values(), *blocks[: LINES * has_blocks]])
    at_end = near_peak if is_quick else dict(zip(targets, found, strict=False))
    either = {**near_peak, **{site: some for site, some in at_end.items() if some}}
    rows = live_rows(live, at_end)
    rows += [
        _row((kind, None, None), sum(map(len, it)), len(it), at_end) for kind, it in listed.items()
    ]
    return {
        "version": VERSION,
        **(_by_block(findings, blocks, found[len(targets) :]) if has_blocks else {}),
        "growing": [
            _row(site, nbytes, 0, either) | {"bytes_per_second": rate}
            for site, nbytes, rate in rising
        ],
        "every_kind": {
            "peak": peak_rows(findings, {**either, **near_peak}),
            "live": sorted(rows, key=lambda row: -row["nbytes"]),
            "timeline": findings.all_timeline,
        },
        "resident": resident.account(spans),
    }


def _by_block(findings: Findings, blocks: list[Allocation], holders: list[Holders]) -> Document:
    """The allocator's memory alone."""
    live: list[Row] = [{"nbytes": it.nbytes, "file": it.file, "line": it.line} for it in blocks]
    for entry, found in zip(live, holders, strict=False):
        entry["holders"] = [asdict(holder) for holder in found]
    timeline = [
        {"seconds": it.seconds, "nbytes": it.nbytes, "largest": list(map(_share, it.largest))}
        for it in findings.timeline
    ]
    return {
        "live_bytes": sum(entry.nbytes for entry in blocks),
        "live": live,
        "peak_bytes": findings.peak_bytes,
        "peak": list(map(_share, findings.peak)),
        "timeline": timeline,
    }


def _share(share: LineTotal) -> Row:
    return {"nbytes": share.nbytes, "count": share.count, "file": share.file, "line": share.line}
