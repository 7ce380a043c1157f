"""A document as one page of HTML. It has no script, and asks for nothing."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from html import escape

from .._holders.records import Held
from .._record.records import Sample
from . import words
from .document import Document, Line
from .words import size

__all__ = ["page"]

# A part of the peak that is smaller than this has no box of its own.
NARROWEST = 0.002
ROWS = 30

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tensor memory</title>
<style>
body { font: 14px/1.4 system-ui, sans-serif; margin: auto; padding: 24px; max-width: 1100px;
  color: #222 }
h2, h3 { margin: 20px 0 6px } h3 small, .note { color: #666; font-weight: normal }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #ddd; padding: 3px 8px; vertical-align: top; overflow-wrap: anywhere }
td:first-child { text-align: right; white-space: nowrap; width: 90px }
code, .box { font: 12px/20px ui-monospace, monospace }
svg { width: 100%; height: 130px; background: #f6f6f6; fill: #5b8fc7 }
.row { display: flex } .node { min-width: 0 }
.box { overflow: hidden; text-overflow: ellipsis; white-space: pre; padding: 0 4px;
       box-shadow: inset -1px -1px white } .box:hover { filter: brightness(.9) }
</style>
<h1>Tensor memory</h1>"""


@dataclass
class _Node:
    nbytes: int = 0
    children: dict[str, "_Node"] = field(default_factory=dict)

    def add(self, names: list[str], nbytes: int) -> None:
        self.nbytes += nbytes
        if names:
            self.children.setdefault(names[0], _Node()).add(names[1:], nbytes)


def _flames(lines: list[Line]) -> _Node:
    root = _Node()
    for line in lines:
        for stack in line.stacks:
            calls = [f"{name}  {words.place(file, at)}" for file, at, name in stack.frames[-128:]]
            last = [stack.module] if stack.module else []
            root.add((calls or [words.label(line)]) + last, stack.nbytes)
        root.add([words.label(line)], line.nbytes - sum(it.nbytes for it in line.stacks))
    return root


def _boxes(node: _Node, whole: int) -> Iterator[str]:
    yield '<div class="row">'
    for name, child in sorted(node.children.items(), key=lambda it: -it[1].nbytes):
        if child.nbytes > whole * NARROWEST:
            hue = 10 + zlib.crc32(name.encode(errors="replace")) % 45
            yield f'<div class="node" style="width: {child.nbytes / node.nbytes:.3%}">'
            title = escape(f"{size(child.nbytes)}: {name}")
            yield f'<div class="box" style="background: hsl({hue} 90% 76%)" title="{title}">'
            yield f"{escape(name)}</div>"
            yield from _boxes(child, whole)
            yield "</div>"
    yield "</div>"


def _timeline(samples: list[Sample]) -> str:
    most = max(it.nbytes for it in samples)
    steps = "".join(f"V{1 - it.nbytes / (most or 1):.4f}h1" for it in samples)
    return (
        f"<h3>Over time <small>up to {size(most)}, in {samples[-1].seconds:.3g} s</small></h3>"
        f'<svg viewBox="0 0 {len(samples)} 1" preserveAspectRatio="none" role="img" '
        f'aria-label="Memory over time"><path d="M0 1{steps}V1z"/></svg>'
    )


def _table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    """Each row is an amount, and HTML."""
    cells = "".join(f"<tr><td>{amount}<td>{html}" for amount, html in rows)
    return f"<h3>{escape(title)}</h3><table>{cells}</table>"


def _holder(holder: Held) -> str:
    return f'<code>{escape(holder.path)}</code> <span class="note">{escape(holder.remark)}</span>'


def _by_line(lines: list[Line]) -> Iterator[tuple[str, str]]:
    for line in lines[:ROWS]:
        amount = words.rate(line.bytes_per_second) if line.bytes_per_second else size(line.nbytes)
        notes = (
            f'<div class="note">{lead} {_holder(it)}</div>' for lead, it in words.held_by(line)
        )
        yield amount, f"<code>{escape(words.label(line))}</code>{''.join(notes)}"


def _process(document: Document) -> Iterator[str]:
    if document.process:
        yield f"<h2>{escape(words.heading(document))}</h2>"
    yield from (f'<p class="note">{escape(notice)}</p>' for notice in words.notices(document))
    outside = document.outside_bytes_per_second
    growing = [*_by_line(document.growing), *[(words.rate(outside), words.OUTSIDE)] * bool(outside)]
    if growing:
        yield _table("Growing steadily", growing)
    for title, rows in words.holder_tables(document):
        shown = rows[:ROWS] if document.timeline else rows
        yield _table(
            title, ((size(it.nbytes, document.is_difference), _holder(it)) for it in shown)
        )
    if not document.timeline:
        return
    yield _timeline(document.timeline)
    for peak in document.peaks:
        title, flames = f"The peak{words.on(peak.device)}", _flames(peak.lines)
        if parts := [(size(nbytes), escape(name)) for name, nbytes in peak.categories.items()]:
            yield _table(f"{title}, by category", parts)
        yield f"<h3>{escape(title)}, by call <small>{size(flames.nbytes)}</small></h3>"
        yield "".join(_boxes(flames, flames.nbytes))
        yield _table(f"{title}, by line", _by_line(peak.lines))
    yield _table("Still alive", _by_line(document.live))
    if resident := document.resident:
        parts = [(size(nbytes), escape(name)) for nbytes, name in words.resident_parts(resident)]
        yield _table(f"Resident: {size(resident.nbytes)}", parts)


def page(document: Document) -> str:
    parts = [_HEAD, f"<p>{escape(words.total(document))}</p>" if document.children else ""]
    parts += [part for each in [document, *document.children] for part in _process(each)]
    return "\n".join(parts) + "\n"
