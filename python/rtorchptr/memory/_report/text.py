"""A report as text."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from .._native import format_size
from .._record.resident import merged
from .document import LINES, Document, Row

__all__ = ["heading", "holder", "label", "place", "resident_parts", "section", "text", "total"]

# How many holders, and how many modules or callers, stand under each line.
DETAILS = 3
# The sections of the other children are only in the JSON and the page.
CHILDREN = 4
_INDENT = " " * 22
_NAMES = {"earlier": "in tensors from before tracking, from a parent, or from numpy"}


def place(file: str, line: int | None) -> str:
    # The working folder may have been deleted.
    with suppress(OSError):
        file = file.removeprefix(os.getcwd() + os.sep)
    return f"{file}:{line}"


def label(row: Row) -> str:
    kind, source = row.get("kind", "allocated"), row.get("source", "")
    tag = "" if kind == "allocated" else f"[{kind}] "
    if not row.get("has_lines", True):
        return f"{tag}source lines are unavailable on this Python"
    if row["file"] is None:
        return f"{tag}at no known line" if tag else "outside Python"
    short = source if len(source) <= 70 else source[:67] + "..."
    return f"{tag}{place(row['file'], row['line'])}  {short}".rstrip()


def holder(found: dict[str, str]) -> str:
    return f"{found['path']}: {found['note']}" if found["note"] else found["path"]


def _origins(row: Row) -> Iterator[str]:
    """Which modules a line's memory is from, or else which callers."""
    parts = Counter[str]()
    for stack in row["stacks"]:
        places = [(file, line) for file, line, _ in stack["frames"]]
        own = places.index(here) if (here := (row["file"], row["line"])) in places else 0
        callers = " < ".join(place(*it) for it in places[:own][::-1][:DETAILS])
        if origin := f"in {stack['module']}" if stack["module"] else callers and f"from {callers}":
            parts[origin] += stack["nbytes"]
    for origin, nbytes in parts.most_common(DETAILS):
        yield origin if nbytes == row["nbytes"] else f"{format_size(nbytes)} {origin}"


def _entry(row: Row, amount: str, verb: str = "held by") -> Iterator[str]:
    yield f"{amount:<21} {label(row)}"
    yield from (f"{_INDENT}{verb} {holder(it)}" for it in row["holders"][:DETAILS])
    yield from (_INDENT + origin for origin in _origins(row))


def section(title: str, rows: list[Row]) -> Iterator[str]:
    yield f"{title}: {format_size(sum(row['nbytes'] for row in rows))}"
    for row in rows[:LINES]:
        yield from _entry(row, f"{format_size(row['nbytes']):>12} in {row['count']:,}")
    if rest := rows[LINES:]:
        yield f"{format_size(sum(row['nbytes'] for row in rest)):>12} on other lines"


def resident_parts(resident: Document) -> Iterator[tuple[int, str]]:
    """They add up to what is resident."""
    left = resident["nbytes"]
    for part in resident["kinds"]:
        if part["nbytes"]:
            left -= (nbytes := min(part["resident_bytes"], left))
            name = _NAMES.get(part["kind"], f"in {part['kind']} tensors")
            rest = f", of {format_size(part['nbytes'])}" if nbytes < part["nbytes"] * 0.99 else ""
            yield nbytes, name + rest
    cached = min(resident["cached_bytes"], left)
    if cached:
        yield cached, "at most, in the allocator's cache"
    yield left - cached, "not in tensors"


def heading(document: Document) -> str:
    process = document["process"]
    return f"Process {process['pid']}, {process['name']}, {process['state']}"


def total(document: Document) -> str:
    """What several processes have of one file counts once."""
    own, files = 0, defaultdict[int, list[range]](list)
    for each in [document, *document["children"]]:
        kinds = each["resident"]["kinds"]
        own += sum(it["nbytes"] for it in kinds if it["kind"] in ("allocated", "wrapped"))
        for inode, start, stop in each["resident"]["files"]:
            files[inode].append(range(start, stop))
    shared = sum(len(run) for runs in files.values() for run in merged(runs))
    return (
        f"All {1 + len(document['children'])} processes, each as it was last seen: "
        f"{format_size(own + shared)} in tensors, "
        f"of which {format_size(shared)} is shared or mapped"
    )


def _process(document: Document) -> Iterator[str]:
    if document["growing"]:
        yield "Growing steadily:"
    for row in document["growing"][:LINES]:
        rate = f"{format_size(round(row['bytes_per_second']))}/s"
        yield from _entry(row, f"{rate:>14}")
    yield from section("Peak", document["every_kind"]["peak"])
    yield from section("Still alive", document["every_kind"]["live"])
    if resident := document.get("resident"):
        now, most = format_size(resident["nbytes"]), format_size(resident["peak_bytes"])
        yield f"Resident: {now}, and at most {most}"
        yield from (
            f"{format_size(nbytes):>12} {name}" for nbytes, name in resident_parts(resident)
        )


def _lines(document: Document) -> Iterator[str]:
    children = document.get("children", [])
    if children or document.get("process", {}).get("state", "at its end") != "at its end":
        yield heading(document)
    yield from _process(document)
    for child in children[:CHILDREN]:
        yield from ["", heading(child), *_process(child)]
    if children:
        if len(children) > CHILDREN:
            yield f"\nThe JSON and the page also have {len(children) - CHILDREN} with less."
        yield from ["", total(document)]


def text(document: Document) -> str:
    """Nothing in a name or a line of source can command a terminal."""
    whole = "\n".join(_lines(document))
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in whole)
