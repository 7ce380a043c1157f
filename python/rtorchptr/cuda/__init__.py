"""Memory that a GPU uses asynchronously, and that is never freed under a running kernel.

A call that needs a GPU raises `RuntimeError` with none or no driver, and in a forked child that
cannot use CUDA.
"""

from ._copies import check_copies
from ._native import pending_bytes, pinned_empty, record_stream, set_pending_limit
from ._trace import Trace, TraceEvent, trace

__all__ = [
    "Trace",
    "TraceEvent",
    "check_copies",
    "pending_bytes",
    "pinned_empty",
    "record_stream",
    "set_pending_limit",
    "trace",
]
