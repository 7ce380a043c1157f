"""A report as one page of HTML. It has no script, and asks for nothing."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from .._native import format_size
from . import text
from .document import Document, Row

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


def _flames(rows: list[Row]) -> _Node:
    root = _Node()
    for row in rows:
        rest = row["nbytes"]
        for stack in row["stacks"]:
            calls = [f"{function}  {text.place(*at)}" for *at, function in stack["frames"][-128:]]
            last = [stack["module"]] if stack["module"] else []
            root.add((calls or [text.label(row)]) + last, stack["nbytes"])
            rest -= stack["nbytes"]
        root.add([text.label(row)], rest)
    return root


def _boxes(node: _Node, whole: int) -> Iterator[str]:
    yield '<div class="row">'
    for name, child in sorted(node.children.items(), key=lambda it: -it[1].nbytes):
        if child.nbytes > whole * NARROWEST:
            hue = 10 + zlib.crc32(name.encode(errors="replace")) % 45
            yield f'<div class="node" style="width: {child.nbytes / node.nbytes:.3%}">'
            title = escape(f"{format_size(child.nbytes)}: {name}")
            yield f'<div class="box" style="background: hsl({hue} 90% 76%)" title="{title}">'
            yield f"{escape(name)}</div>"
            yield from _boxes(child, whole)
            yield "</div>"
    yield "</div>"


def _timeline(samples: list[tuple[float, int]]) -> str:
    most, seconds = (
        max((nbytes for _, nbytes in samples), default=0),
        samples[-1][0] if samples else 0,
    )
    steps = "".join(f"V{1 - nbytes / (most or 1):.4f}h1" for _, nbytes in samples)
    return (
        f"<h3>Over time <small>up to {format_size(most)}, in {seconds:.3g} s</small></h3>"
        f'<svg viewBox="0 0 {len(samples)} 1" preserveAspectRatio="none" role="img" '
        f'aria-label="Memory over time"><path d="M0 1{steps}V1z"/></svg>'
    )


def _table(title: str, rows: list[Row]) -> Iterator[str]:
    yield f"<h3>{title}</h3><table>"
    for row in rows[:ROWS]:
        rate = row.get("bytes_per_second")
        amount = f"{format_size(round(rate))}/s" if rate else format_size(row["nbytes"])
        yield f"<tr><td>{amount}<td><code>{escape(text.label(row))}</code>"
        for holder in row["holders"][: text.DETAILS]:
            yield f'<div class="note">held by <code>{escape(text.holder(holder))}</code></div>'
    yield "</table>"


def _process(document: Document) -> Iterator[str]:
    memory = document["every_kind"]
    if "process" in document:
        yield f"<h2>{escape(text.heading(document))}</h2>"
    if document["growing"]:
        yield from _table("Growing steadily", document["growing"])
    yield _timeline(memory["timeline"])
    flames = _flames(memory["peak"])
    yield f"<h3>The peak, by call <small>{format_size(flames.nbytes)}</small></h3>"
    yield "".join(_boxes(flames, flames.nbytes))
    yield from _table("The peak, by line", memory["peak"])
    yield from _table("Still alive", memory["live"])
    if resident := document.get("resident"):
        yield f"<h3>Resident <small>{format_size(resident['nbytes'])}</small></h3><table>"
        for nbytes, name in text.resident_parts(resident):
            yield f"<tr><td>{format_size(nbytes)}<td>{escape(name)}"
        yield "</table>"


def page(document: Document) -> str:
    children = document.get("children", [])
    parts = [_HEAD, f"<p>{escape(text.total(document))}</p>" if children else ""]
    parts += [part for each in [document, *children] for part in _process(each)]
    return "\n".join(parts) + "\n"
