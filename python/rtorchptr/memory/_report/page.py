"""A document as one page of HTML, which asks for nothing else."""

import base64
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from . import charts, family, words
from .document import Document, Line
from .files import PAGE_START
from .tree import tree
from .words import size

__all__ = ["framed", "page"]

ROWS = 30
_ASSETS = Path(__file__).with_name("assets")


def _asset(*names: str) -> str:
    return "".join((_ASSETS / it).read_text(encoding="utf-8") for it in names)


@functools.cache
def _ends() -> tuple[str, str]:
    """What comes before the report, and after. No other script may run."""
    licence = f"/* uPlot\n{_asset('uplot/LICENSE')}*/\n"
    script = licence + _asset("uplot/uPlot.iife.min.js", "page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    start = (
        f'{PAGE_START}<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>Tensor memory</title>\n<style>{_asset('uplot/uPlot.min.css', 'page.css')}</style>"
    )
    return start, f"<script>{script}</script>\n"


def _table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """Each row is an amount, and HTML."""
    cells = "".join(f"<tr><td>{amount}<td>{html}" for amount, html in rows)
    return f'<h3>{escape(title)}</h3><table class="lines">{cells}</table>' if cells else ""


def _by_line(lines: list[Line]) -> Iterator[tuple[str, str]]:
    for line in lines[:ROWS]:
        amount = words.rate(line.bytes_per_second) if line.bytes_per_second else size(line.nbytes)
        notes = "".join(
            f'<div class="note">{lead} <code>{escape(it.path)}</code>'
            f"<span>{escape(it.remark)}</span></div>"
            for lead, it in words.held_by(line)
        )
        yield amount, f"<code>{escape(words.label(line))}</code>{notes}"


def _chart(kind: str, numbers: object, inside: str) -> str:
    return f'<div class="{kind}" data-chart="{escape(json.dumps(numbers))}">{inside}</div>'


def _process(document: Document) -> Iterator[str]:
    yield from (f'<p class="note">{escape(notice)}</p>' for notice in words.notices(document))
    yield _table("Growing steadily", [*_by_line(document.growing), *words.other_growth(document)])
    for title, rows in words.holder_tables(document):
        shown = rows[: words.count_notable(rows)] if document.timeline else rows
        yield f"<h3>{escape(title)}</h3>{tree(shown, document.is_difference)}"
    if not document.timeline:
        return
    choice = '<select><option value="line">by line<option value="category">by category</select>'
    yield _chart(
        "timeline", charts.timeline(document), f'<h3>Over time{choice}</h3><div class="plot"></div>'
    )
    for peak in document.peaks:
        title = f"The peak{words.on(peak.device)}"
        controls = (
            '<input type="search" placeholder="Search">'
            '<label><input type="checkbox" checked> fold libraries</label> '
            '<output class="note"></output>'
        )
        inside = f'<h3>{escape(title)}, by call{controls}</h3><div class="boxes"></div>'
        yield _chart("flames", charts.flames(peak.lines), inside)
        parts = ((size(nbytes), escape(name)) for name, nbytes in peak.categories.items())
        yield _table(f"{title}, by category", parts)
        yield _table(f"{title}, by line", _by_line(peak.lines))
    yield _table("Still alive", _by_line(document.live))
    if resident := document.resident:
        parts = ((size(nbytes), escape(name)) for nbytes, name in words.resident_parts(resident))
        yield _table(f"Resident: {size(resident.nbytes)}", parts)


def page(document: Document) -> str:
    start, end = _ends()
    parts = [start, "<h1>Tensor memory</h1>"]
    parts += [f"<p>{escape(family.total(document))}</p>"] if document.children else []
    for heading, (shown, *alike) in family.sections(document):
        # Those that are like the one before start closed.
        for each in shown, *alike:
            title = heading if each is shown else family.heading([each])
            inside = "\n".join(_process(each))
            summary = f"<summary>{escape(title)}</summary>"
            is_open = " open" * (each is shown)
            parts += [
                f"<section><details{is_open}>{summary}{inside}</details></section>"
                if title
                else inside
            ]
    return "\n".join([*parts, end])


def framed(document: Document) -> str:
    """For a notebook, whose own styles and scripts must not meet ours."""
    rows = len(document.holders) + 2 * len(document.devices)
    height = 700 if document.timeline else min(110 + 26 * rows, 700)
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical"
    inside = escape(page(document))
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{inside}"></iframe>'
