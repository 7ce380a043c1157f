"""From a tracker's findings to a document."""

import linecache
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .._holders.records import Held
from .._native import has_lines
from .._record import cells, devices, resident
from .._record.findings import Findings, Part, by_line
from .._record.growth import LEAST_OUTSIDE_GAIN, growing
from .._record.records import Allocation, Site, Source
from .document import Calls, Document, Line, Peak
from .earlier import Earlier
from .look import UNTRACKED, Look, category_of

__all__ = ["describe", "line_at", "lines", "live_lines"]

# How many of a line's stacks and holders are kept.
STACKS = 200
HOLDERS = 20

Known = Mapping[Site, list[Held]]


def line_at(site: Site, nbytes: int, count: int, known: Known) -> Line:
    # Whatever Python's encoding of file names is, ours is UTF-8.
    file = os.fsdecode(cells.file_of(site.file or "").encode(errors="replace"))
    text = linecache.getline(file, site.line or 0).strip()
    return Line(nbytes, count, *site, text, known.get(site, [])[:HOLDERS])


def lines(parts: Iterable[Part], known: Known) -> list[Line]:
    """A source comes once."""
    sites = defaultdict[Site, list[Part]](list)
    for part in (parts := sorted(parts, key=lambda it: -it[1])):
        sites[part[0].site].append(part)
    if parts:
        parts[0][0].names.learn(call for source, *_ in parts for call in source.modules[-1:])
    found = []
    for site, some in sites.items():
        stacks = [
            Calls(
                nbytes,
                count,
                source.module,
                [(it.file, it.line, it.function) for it in source.frames],
            )
            for source, nbytes, count in some[:STACKS]
        ]
        line = line_at(site, sum(it[1] for it in some), sum(it[2] for it in some), known)
        found.append(replace(line, stacks=stacks))
    return sorted(found, key=lambda it: -it.nbytes)


def live_lines(live: list[Allocation], known: Known) -> list[Line]:
    by_source, by_site = defaultdict[Source, list[int]](list), defaultdict[object, list[int]](list)
    for entry in live:
        by_source[entry._source].append(entry.nbytes)
        by_site[entry._source.site].append(entry.nbytes)
    found = lines(((source, sum(it), len(it)) for source, it in by_source.items()), known)
    return [replace(it, sizes=by_site[it.file, it.line, it.device, it.kind]) for it in found]


def _peak(device: str, parts: list[Part], earlier: Earlier) -> Peak:
    by_site = defaultdict[object, Counter[str]](Counter)
    for source, nbytes, _ in parts:
        by_site[source.site] += category_of(source, nbytes, earlier.categories.get(source.number))
    found = [
        replace(it, categories=dict(by_site[it.file, it.line, it.device, it.kind]))
        for it in lines(parts, earlier.by_site)
    ]
    categories = sum(by_site.values(), Counter[str]())
    return Peak(device, categories.total(), dict(categories.most_common()), found)


def _is_one_model(holders: list[Held]) -> bool:
    """Building or loading one is no leak."""
    is_named = not any("[*]" in it.path or it.path.startswith("<") for it in holders[:1])
    return is_named and any(it.category == "parameters" for it in holders[:1])


def describe(
    findings: Findings, earlier: Earlier, look: Look | None, outside: float = 0
) -> Document:
    """`look` is at the present, and has been added to `earlier`. With none it has only earlier
    holders."""
    spans: resident.Spans = defaultdict(list)
    for entry in findings.live:
        if entry.device == "cpu" and entry.alive:
            spans[entry.kind].append(range(entry.address, entry.address + entry.nbytes))
    for kind, more in look.unrecorded.items() if look else ():
        spans[kind] += more
    peaks = [_peak(device, parts, earlier) for device, parts in findings.peaks.items()]
    on_lines = growing(findings)
    # Growth outside the allocator may have a holder all the same.
    if outside and sum(it.nbytes for it in earlier.latest(UNTRACKED)) > LEAST_OUTSIDE_GAIN:
        on_lines, outside = [*on_lines, (UNTRACKED, outside)], 0
    rising = [
        replace(
            line_at(site, sum(it.nbytes for it in holders), 0, {site: holders}),
            bytes_per_second=rate,
        )
        for site, rate, holders in earlier.growing(on_lines)
    ]
    return Document(
        devices=look.devices if look else [],
        holders=look.holders if look else [],
        growing=[it for it in rising if not _is_one_model(it.holders)],
        outside_bytes_per_second=outside,
        holders_near_peak=[] if look and look.holders is earlier.holders else earlier.holders,
        peak_bytes=findings.peak_bytes,
        peak=by_line(findings.peak),
        peaks=sorted(peaks, key=lambda it: it.device == "cpu"),
        live_bytes=sum(it.nbytes for it in findings.live),
        live=live_lines(findings.live, look.by_site if look else earlier.by_site),
        timeline=findings.timeline,
        resident=resident.account(spans),
        has_lines=has_lines(),
        notices=list(devices.notices),
    )
