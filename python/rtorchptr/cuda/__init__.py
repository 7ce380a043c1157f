"""Memory that a GPU uses asynchronously, and that is never freed under a running kernel.

Each call raises `RuntimeError` with no GPU or driver, and in a forked child that cannot use CUDA.
"""

from ._native import pinned_empty, record_stream
from ._trace import Trace, TraceEvent, trace

__all__ = ["Trace", "TraceEvent", "pinned_empty", "record_stream", "trace"]
