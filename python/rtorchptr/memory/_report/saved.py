"""Reports in files: writing them whole, and `rtorchptr report`."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

from .document import VERSION, Document, Row
from .page import page
from .text import text

__all__ = ["load", "main", "write"]


def can_be_replaced(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe can only be written to."""
    return os.path.isfile(path) or not os.path.exists(path)


def write(path: str | os.PathLike[str], contents: str) -> None:
    """Whenever this is killed, the file has the old contents or the new."""
    real = os.path.realpath(path)
    draft = f"{real}.{os.getpid()}.part" if can_be_replaced(path) else path
    Path(draft).write_text(contents, encoding="utf-8", errors="replace")
    if draft is not path:
        os.replace(draft, real)


def _by_line(entries: list[Row]) -> list[Row]:
    lines = defaultdict(list)
    for entry in entries:
        lines[entry["file"], entry["line"]].append(entry)
    rows: list[Row] = [
        {"holders": [], "stacks": []}
        | each[0]
        | {
            "nbytes": sum(it["nbytes"] for it in each),
            "count": sum(it.get("count", 1) for it in each),
        }
        for each in lines.values()
    ]
    return sorted(rows, key=lambda row: -row["nbytes"])


def load(path: str) -> Document:
    """One that has only the first fields of its version is given the later ones."""
    document: Document = json.loads(Path(path).read_bytes())
    if (version := document["version"]) != VERSION:
        raise NotImplementedError(
            f"it has version {version!r:.20}, and this rtorchptr reads {VERSION}"
        )
    if "every_kind" not in document:
        timeline = [(sample["seconds"], sample["nbytes"]) for sample in document["timeline"]]
        lists = {name: _by_line(document[name]) for name in ("peak", "live")}
        document |= {"growing": [], "every_kind": lists | {"timeline": timeline}}
    return document


def main(path: str, html: str | None) -> int:
    try:
        try:
            shown = (page if html else text)(load(path))
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            RecursionError,
            TypeError,
            ValueError,
        ):
            raise NotImplementedError("it is not a report from rtorchptr run --json") from None
        if html:
            write(html, shown)
        else:
            print(shown)
    except NotImplementedError as error:
        print(f"rtorchptr report: cannot show {path}: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"rtorchptr report: {error}", file=sys.stderr)
        return 1
    return 0
