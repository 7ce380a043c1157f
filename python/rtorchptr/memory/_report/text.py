"""A document as text."""

from collections import Counter
from collections.abc import Iterable, Iterator

from .._holders.records import Held, printable
from . import family, words
from .document import Document, Line
from .words import size

__all__ = ["holder_rows", "join", "section", "text"]

# How many lines of source a section has, and how many holders a report's table and a snapshot's.
LINES = 8
HOLDERS = 10
SNAPSHOT_HOLDERS = 30
# How many modules or callers stand under each line.
ORIGINS = 3
# The sections of the other children are only in the JSON and the page.
SECTIONS = 6
# A longer path pushes its own remark along, and no other.
WIDEST_PATH = 44
_INDENT = " " * 22


def holder_rows(rows: list[Held], most: int, is_change: bool = False) -> Iterator[str]:
    """Of a difference, the largest losses are shown too."""
    shown = {id(it) for it in sorted(rows, key=lambda it: -abs(it.nbytes))[:most]}
    widths = (len(it.path) for it in rows if id(it) in shown)
    width = max((it for it in widths if it <= WIDEST_PATH), default=0)
    for row in (it for it in rows if id(it) in shown):
        yield f"{size(row.nbytes, is_change):>12}  {row.path:<{width}}  {row.remark}".rstrip()
    if rest := [it.nbytes for it in rows if id(it) not in shown]:
        yield f"{size(sum(rest), is_change):>12}  under other names"


def _origins(line: Line) -> Iterator[str]:
    """Which modules a line's memory is from, or else which callers."""
    parts = Counter[str]()
    for stack in line.stacks:
        places = [(file, number) for file, number, _ in stack.frames]
        own = places.index(here) if (here := (line.file, line.line)) in places else 0
        # A server or a notebook that runs the user's code says nothing of this line.
        outer = [
            it
            for it in places[:own]
            if words.library_of(it[0]) in (None, words.library_of(line.file or ""))
        ]
        callers = " < ".join(words.place(*it) for it in outer[::-1][:ORIGINS])
        if origin := f"in {stack.module}" if stack.module else callers and f"from {callers}":
            parts[origin] += stack.nbytes
    for origin, nbytes in parts.most_common(ORIGINS):
        yield origin if nbytes == line.nbytes else f"{size(nbytes)} {origin}"


def _entry(line: Line, amount: str, explained: set[str]) -> Iterator[str]:
    """A holder among the `explained` has had its remark already."""
    yield f"{amount:<21} {words.label(line)}"
    for lead, holder in words.held_by(line):
        remark = f": {holder.remark}" if holder.remark and holder.path not in explained else ""
        yield f"{_INDENT}{lead} {holder.path}{remark}"
    yield from (_INDENT + origin for origin in _origins(line))


def section(lines: list[Line], explained: set[str]) -> Iterator[str]:
    most = min(words.count_notable(lines), LINES)
    for line in lines[:most]:
        yield from _entry(line, f"{size(line.nbytes):>12} in {line.count:,}", explained)
    if rest := lines[most:]:
        yield f"{size(sum(line.nbytes for line in rest)):>12} on other lines"


def _process(document: Document) -> Iterator[str]:
    others = list(words.other_growth(document))
    yield from ["Growing steadily:"] * bool(document.growing or others)
    for line in document.growing[:LINES]:
        yield from _entry(line, f"{words.rate(line.bytes_per_second):>14}", set())
    yield from (f"{amount:>14}{'':8}{what}" for amount, what in others)

    explained = set[str]()
    for title, rows in words.holder_tables(document):
        most = min(words.count_notable(rows), HOLDERS) if document.timeline else SNAPSHOT_HOLDERS
        yield title
        yield from holder_rows(rows, most, document.is_difference)
        explained |= {it.path for it in rows[:most]}
    if not document.timeline:
        return

    for peak in document.peaks:
        parts = ", ".join(f"{size(nbytes)} {name}" for name, nbytes in peak.categories.items())
        is_sorted = peak.categories.keys() - {"other"}
        yield f"Peak{words.on(peak.device)}: {size(peak.nbytes)}" + (
            f" ({parts})" if is_sorted else ""
        )
        yield from section(peak.lines, explained)
    yield f"Still alive: {size(document.live_bytes)}"
    yield from section(document.live, explained)
    if resident := document.resident:
        yield f"Resident: {size(resident.nbytes)}, and at most {size(resident.peak_bytes)}"
        yield from (f"{size(it):>12} {name}" for it, name in words.resident_parts(resident))


def _lines(document: Document) -> Iterator[str]:
    sections = family.sections(document)
    for position, (heading, (shown, *_)) in enumerate(sections[:SECTIONS]):
        yield from [""] * (position > 0) + [heading] * bool(heading)
        yield from _process(shown)
        yield from (f"Note: {notice}" for notice in words.notices(shown))
    if rest := sum(len(it.processes) for it in sections[SECTIONS:]):
        yield from ["", f"The JSON and the page also have {rest} with less."]
    if document.children:
        yield from ["", family.total(document)]


def join(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def text(document: Document) -> str:
    return join(_lines(document))
