"""torch's GPU trace, as a list and as a file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ._native import Recorder

_FILE_VERSION = 1


@dataclass(frozen=True, slots=True)
class TraceEvent:
    """One thing that torch asked of a GPU. A handle is `None` for the kinds that have none."""

    kind: str
    """torch's name for it, such as `event_record` or `memory_allocation`."""
    time_ns: int
    """When the host asked, as `time.monotonic_ns()` counts."""
    thread: int
    """Who asked, as `threading.get_native_id()` gives."""
    event: int | None
    stream: int | None
    address: int | None


class Trace:
    """What `trace()` has received. It can be read during the `with` and after it."""

    def __init__(self, recorder: Recorder, limit: int) -> None:
        self._recorder, self._limit = recorder, limit
        self._events: list[TraceEvent] = []

    @property
    def events(self) -> list[TraceEvent]:
        """The events so far, oldest first."""
        self._events += [TraceEvent(*row) for row in self._recorder.take()]
        return sorted(self._events, key=lambda event: event.time_ns)

    @property
    def dropped(self) -> int:
        """How many more there were after `max_events`."""
        return max(self._recorder.seen - self._limit, 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the events in Chrome's JSON trace format, which Perfetto opens."""
        document = {
            "traceEvents": [_instant(event) for event in self.events],
            "displayTimeUnit": "ns",
            "metadata": {"rtorchptr_trace_version": _FILE_VERSION, "dropped": self.dropped},
        }
        Path(path).write_text(json.dumps(document))


def _instant(event: TraceEvent) -> dict[str, object]:
    handles = {"event": event.event, "stream": event.stream, "address": event.address}
    return {
        "name": event.kind,
        "cat": "cuda",
        "ph": "i",
        "s": "t",
        "ts": event.time_ns / 1000,
        "pid": os.getpid(),
        "tid": event.thread,
        "args": {name: hex(handle) for name, handle in handles.items() if handle is not None},
    }


@contextmanager
def trace(*, max_events: int = 1_000_000) -> Iterator[Trace]:
    """Receives every event of torch's GPU trace, from all threads, beside torch's sanitizer.

    From the first trace on, torch takes the GIL for each such event in this process.
    """
    if max_events < 0:
        raise ValueError(f"max_events must not be negative: {max_events}")
    recorder = Recorder(max_events)
    try:
        yield Trace(recorder, max_events)
    finally:
        recorder.stop()
