"""`rtorchptr report` and `rtorchptr diff`. They raise `OSError` or `ValueError`, with the
reason."""

import os

from . import files, saved
from .difference import difference
from .document import Document
from .page import page
from .text import text

__all__ = ["diff", "report"]


def report(path: str, html: str | None) -> None:
    _show(saved.load(path), html, path)


def diff(earlier: str, later: str, html: str | None) -> None:
    then = saved.load(earlier)
    _show(difference(saved.load(later), then), html, earlier, later)


def _show(document: Document, html: str | None, *sources: str) -> None:
    if html and os.path.isfile(html) and any(os.path.samefile(html, it) for it in sources):
        raise FileExistsError(f"{html} is being read, so it is kept. Choose another name")
    files.write(html, page(document)) if html else print(text(document))
