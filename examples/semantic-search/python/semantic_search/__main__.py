"""Searches a folder of text by meaning, and shows what crossed between Rust and Python."""

import argparse
import gc
import os
import sys
import textwrap
from pathlib import Path

import torch
from transformers.utils import logging

from ._native import Index, counters
from .corpus import Passage, read_passages
from .model import DEFAULT_MODEL, Encoder, download, load_as_usual, load_mapped
from .serving import serve

DOCS = Path(__file__).parents[4] / "docs"
BATCH = 32


def progress(message: str, end: str = "\n") -> None:
    print(message, end=end, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def search(folder: Path, passages: list[Passage], query: str, count: int) -> bool:
    """Prints the matches. Returns whether the model loaded the usual way embeds alike."""
    progress("Mapping the weights")
    encoder = Encoder(folder, load_mapped(folder))
    index = Index(encoder.width)
    texts = [passage.text for passage in passages]
    for start in range(0, len(texts), BATCH):
        index.add(encoder.embed(texts[start : start + BATCH]))
        done = min(start + BATCH, len(texts))
        same_line = done < len(texts) and sys.stderr.isatty()
        progress(f"Embedded {done} of {len(texts)} passages", "\r" if same_line else "\n")
    matches = index.search(encoder.embed([query])[0], count)

    progress("Loading the model the usual way, to compare")
    sample = [query, *texts[:BATCH]]
    ours, usual = encoder.embed(sample), Encoder(folder, load_as_usual(folder)).embed(sample)

    print(f"\nMatches for {query!r}")
    for row, score in matches:
        passage = passages[row]
        print(f"\n  {score:.3f}  {printable(os.path.relpath(passage.path))}:{passage.line}")
        indent = " " * 9
        text = printable(passage.text)
        print(
            textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, max_lines=3)
        )
    difference = (ours - usual).abs().max().item()
    print(f"\nLargest difference from the usual model  {difference:g}, on {len(sample)} texts")
    print(f"Embeddings shared, Python to Rust        {index.nbytes:,} bytes")
    return torch.allclose(ours, usual, atol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m semantic_search", description=__doc__)
    parser.add_argument("--folder", type=Path, default=DOCS, help="default: rtorchptr's docs")
    parser.add_argument("--query", default="What happens if I write to read-only memory?")
    parser.add_argument("--model", type=Path, help=f"a local folder; default: {DEFAULT_MODEL}")
    parser.add_argument("--fetch", metavar="NAME", help="another model at Hugging Face")
    parser.add_argument("--count", type=int, default=3, help="how many matches; default: 3")
    parser.add_argument("--serve", action="store_true", help="answer POST /embed on loopback")
    parser.add_argument("--port", type=int, default=8000, help="0 for any free one; default: 8000")
    arguments = parser.parse_args()
    if not 0 <= arguments.port <= 65535:
        parser.error("--port must be from 0 to 65535")
    if arguments.count < 1 or not arguments.query.strip():
        parser.error("--count must be 1 or more, and --query must not be empty")
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]

    try:
        passages = [] if arguments.serve else read_passages(arguments.folder)
        name = arguments.fetch or DEFAULT_MODEL
        if arguments.model is None:
            progress(f"Fetching {name}" + ("" if arguments.fetch else " (90 MB, the first time)"))
        folder = arguments.model or download(name)
        if arguments.serve:
            return serve(Encoder(folder, load_mapped(folder)), arguments.port)
        alike = search(folder, passages, arguments.query, arguments.count)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    gc.collect()
    totals = counters()
    aligned = totals["bytes_aligned"]
    shared = totals["bytes_shared"] - aligned
    print(f"Weights shared, Rust to Python           {shared:,} bytes")
    if aligned:
        print(f"Weights copied, being misaligned         {aligned:,} bytes")
    print(f"Weights copied                           {totals['bytes_copied']:,} bytes")
    print(f"Owners made                              {totals['owners_made']}")
    print(f"Owners released                          {totals['owners_released']}")
    if not alike:
        sys.exit("error: the embeddings differ from those of the model loaded the usual way")


if __name__ == "__main__":
    main()
