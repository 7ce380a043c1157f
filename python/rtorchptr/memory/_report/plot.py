"""Memory over time, stacked by source line."""

import os
from collections import Counter

from .._record.records import Sample

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "a plot needs matplotlib: pip install matplotlib", name=error.name
    ) from error

__all__ = ["check_format", "draw"]

BANDS = 8
MIB = 2**20


def check_format(path: str | os.PathLike[str]) -> None:
    """Raises `ValueError` unless the suffix of `path` names a format that can be drawn."""
    # That one would hand source lines to TeX.
    formats = sorted(Figure().canvas.get_supported_filetypes().keys() - {"pgf"})
    if os.path.splitext(path)[1][1:].lower() not in formats:
        raise ValueError(f"{path} does not end in the name of a format: {', '.join(formats)}")


def draw(timeline: list[tuple[Sample, Counter[str]]], path: str | os.PathLike[str]) -> None:
    """Each sample comes with the bytes of its largest lines, by label."""
    check_format(path)
    highest: Counter[str] = Counter()
    for _, lines in timeline:
        highest |= lines
    labels = [label for label, _ in highest.most_common(BANDS)]
    # Steady lines go at the bottom, where the others do not make them jagged.
    labels.sort(key=lambda label: -sum(it.get(label, 0) for _, it in timeline) / highest[label])
    bands = [[lines.get(label, 0) / MIB for _, lines in timeline] for label in labels]
    colours = [f"C{index}" for index in (0, 1, 2, 3, 4, 5, 6, 9)][: len(bands)]
    rest = [
        (sample.nbytes - sum(lines.get(label, 0) for label in labels)) / MIB
        for sample, lines in timeline
    ]
    if any(rest) or not bands:
        labels, bands, colours = [*labels, "other lines"], [*bands, rest], [*colours, "0.75"]

    # Source code is text, whatever dollar signs it has.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(9, 4))
        axes = figure.subplots()
        seconds = [sample.seconds for sample, _ in timeline]
        areas = axes.stackplot(seconds, bands, colors=colours, step="post", linewidth=0)
        axes.set(xlabel="seconds", ylabel="MiB", title="Tensor memory by source line")
        axes.margins(x=0)
        axes.legend(
            areas[::-1],
            labels[::-1],
            loc="upper left",
            bbox_to_anchor=(0, -0.15),
            frameon=False,
            prop={"family": "monospace", "size": 9},
        )
        figure.savefig(path, dpi=100, bbox_inches="tight")
