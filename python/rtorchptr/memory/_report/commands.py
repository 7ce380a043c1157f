"""`rtorchptr report` and `rtorchptr diff`. They raise `OSError` or `ValueError`, with the
reason."""

from . import files, saved
from .difference import difference
from .document import Document
from .page import page
from .text import text

__all__ = ["diff", "report"]


def report(path: str, html: str | None) -> None:
    _show(saved.load(path), html)


def diff(earlier: str, later: str, html: str | None) -> None:
    then = saved.load(earlier)
    _show(difference(saved.load(later), then), html)


def _show(document: Document, html: str | None) -> None:
    files.write(html, page(document)) if html else print(text(document))
