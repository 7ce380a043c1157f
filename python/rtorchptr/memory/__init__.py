"""See who holds the memory of tensors on any device, and cap or cache that of the CPU.

The main calls:

    snapshot()                Who holds every byte; one snapshot less another is what has grown
    with track() as report    Which line allocated what is alive, and the peak; then `print(report)`
    holders(x)                What keeps a tensor, a model or any other object alive
    explain_out_of_memory()   An uncaught out-of-memory error then names the largest holders
    with limit("2GiB")        `torch.OutOfMemoryError` when tensors would take more
    install()                 Reuse freed blocks, which speeds up models with large tensors
    stats()                   The bytes that are live, cached and resident

For a whole script, run `rtorchptr run --html report.html script.py`. In pytest, mark a test with
`limit_tensor_leaks` or `limit_tensor_peak("200 MiB")`. Importing this module changes nothing.

>>> with rp.memory.track() as report:
...     row = torch.zeros(4096, 4096)[0, :4]
>>> report.live[0].nbytes
67108864
>>> rp.memory.holders(row)
row: a view with 16 bytes of 64 MiB in use
"""

from ._exhaustion import explain_out_of_memory
from ._holders.records import Device, Held
from ._holders.search import Holder, Holders, holders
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
from ._record.records import Allocation, Frame, LineTotal, Sample
from ._report.report import Report
from ._report.snapshot import Snapshot, snapshot
from ._track import track

__all__ = [
    "Allocation",
    "Device",
    "Frame",
    "Held",
    "Holder",
    "Holders",
    "LineTotal",
    "Report",
    "Sample",
    "Snapshot",
    "Stats",
    "explain_out_of_memory",
    "format_size",
    "holders",
    "install",
    "limit",
    "parse_size",
    "reset_peak",
    "set_limit",
    "snapshot",
    "stats",
    "track",
    "trim",
    "uninstall",
]


def __dir__() -> list[str]:
    return __all__
