"""A folder of text, as passages."""

import re
from dataclasses import dataclass
from pathlib import Path

SUFFIXES = (".md", ".rst", ".txt")
# The model reads at most a few hundred tokens, so a longer paragraph is cut up.
MAX_WORDS = 150


@dataclass(frozen=True)
class Passage:
    path: Path
    line: int
    text: str


def read_passages(folder: Path) -> list[Passage]:
    """Every paragraph of every text file under `folder`, apart from Markdown headings."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    passages = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            passages += split(path, path.read_text(encoding="utf-8-sig", errors="replace"))
    if not passages:
        raise ValueError(f"{folder} has no text in files that end in {', '.join(SUFFIXES)}")
    return passages


def split(path: Path, text: str) -> list[Passage]:
    passages = []
    words: list[tuple[int, str]] = []
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        ends = not line.strip() or re.match(r"#+ ", line) is not None
        if ends or line.startswith(("- ", "| ")):
            for start in range(0, len(words), MAX_WORDS):
                part = words[start : start + MAX_WORDS]
                passages.append(Passage(path, part[0][0], " ".join(word for _, word in part)))
            words = []
        if not ends:
            words += [(number, word) for word in line.split()]
    return passages
