"""The GPU trace."""

import json
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from foreign import Memory, on_a_new_thread
from gpu import on_gpu

STORED = Path(__file__).parent / "stored/trace-1.json"
# Which of `event`, `stream` and `address` each kind has.
HANDLES = {
    "event_creation": {"event"},
    "event_deletion": {"event"},
    "event_record": {"event", "stream"},
    "event_wait": {"event", "stream"},
    "event_synchronization": {"event"},
    "memory_allocation": {"address"},
    "memory_deallocation": {"address"},
    "stream_creation": {"stream"},
    "stream_synchronization": {"stream"},
    "device_synchronization": set(),
}


def cause_each_kind():
    tensor, side, event = torch.empty(4, device="cuda"), torch.cuda.Stream(), torch.cuda.Event()
    event.record()
    side.wait_event(event)
    event.synchronize(), side.synchronize(), torch.cuda.synchronize()
    return threading.get_native_id(), tensor.data_ptr(), side.cuda_stream, event.cuda_event


def outline(document):
    """What a reader of the file relies on."""
    events = {
        (it["name"], it["cat"], it["ph"], it["s"], frozenset(it), frozenset(it["args"]))
        for it in document["traceEvents"]
    }
    return events, document["displayTimeUnit"], document["metadata"]


@on_gpu
def test_each_event_arrives_with_its_time_thread_and_handles():
    start = time.monotonic_ns()
    with rp.cuda.trace() as trace, rp.cuda.trace(max_events=3) as short:
        thread, address, stream, event = on_a_new_thread(cause_each_kind)
    count = len(trace.events)
    cause_each_kind()
    last = {it.kind: it for it in trace.events}
    names = "event", "stream", "address"
    found = {kind: {n for n in names if getattr(it, n) is not None} for kind, it in last.items()}
    assert found == HANDLES and len(trace.events) == count
    assert (last["event_wait"].event, last["event_wait"].stream) == (event, stream)
    assert last["memory_allocation"].address == last["memory_deallocation"].address == address
    assert all(start < it.time_ns < time.monotonic_ns() for it in trace.events)
    assert {it.thread for it in trace.events} == {thread}
    assert (len(short.events), short.dropped, trace.dropped) == (3, count - 3, 0)

    with tempfile.TemporaryDirectory() as folder:
        trace.save(path := Path(folder, "trace.json"))
        saved = json.loads(path.read_text())
    assert outline(saved) == outline(json.loads(STORED.read_text()))
    (wait,) = (it for it in saved["traceEvents"] if it["name"] == "event_wait")
    assert wait["args"] == {"event": hex(event), "stream": hex(stream)}
    assert wait["ts"] == last["event_wait"].time_ns / 1000


@on_gpu
@pytest.mark.parametrize("sanitizer_first", [True, False])
def test_torchs_sanitizer_still_finds_a_race(sanitizer_first):
    def start_sanitizer():
        # The import alone claims the slot.
        from torch.cuda import _sanitizer

        _sanitizer.enable_cuda_sanitizer()
        return _sanitizer.CUDASanitizerErrors

    assert "torch.cuda._sanitizer" not in sys.modules
    race = start_sanitizer() if sanitizer_first else None
    with rp.cuda.trace() as trace:
        race = race or start_sanitizer()
        cause_each_kind()
        tensor = torch.ones(4, device="cuda")
        with pytest.raises(race), torch.cuda.Stream():
            tensor.fill_(2)
    assert {it.kind for it in trace.events} == set(HANDLES)


@on_gpu
def test_an_exception_survives_the_events_of_the_tensors_that_it_frees():
    with rp.cuda.trace() as trace, pytest.raises(ZeroDivisionError):
        print(Memory().tensor(), 1 / 0)
    assert [event.kind for event in trace.events] == ["event_creation", "event_record"]
