"""Seeing, capping and caching the memory of CPU tensors.

>>> with rp.memory.track() as report:
...     row = torch.zeros(4096, 4096)[0, :4]
>>> report.live[0].nbytes
67108864
>>> rp.memory.holders(row)
row: a view with 16 bytes of 64 MiB in use
"""

from ._holders import Holder, Holders, holders
from ._limit import limit
from ._native import (
    Stats,
    format_size,
    install,
    parse_size,
    reset_peak,
    set_limit,
    stats,
    trim,
    uninstall,
)
from ._records import Allocation, Frame, Sample, Share
from ._report import Report
from ._track import track

__all__ = [
    "Allocation",
    "Frame",
    "Holder",
    "Holders",
    "Report",
    "Sample",
    "Share",
    "Stats",
    "format_size",
    "holders",
    "install",
    "limit",
    "parse_size",
    "reset_peak",
    "set_limit",
    "stats",
    "track",
    "trim",
    "uninstall",
]
