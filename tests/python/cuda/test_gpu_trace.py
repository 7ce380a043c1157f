"""The GPU trace, fed by the test device."""

import json
import sys
import tempfile
import threading
import time
from dataclasses import astuple
from pathlib import Path

import harness
import pytest
import rtorchptr as rp
import torch
from device import Memory, register
from support import isolated

EVENT, STREAM, ADDRESS = 7, 0, 4096
EXPECTED = {
    "event_creation": (EVENT, None, None),
    "event_deletion": (EVENT, None, None),
    "event_record": (EVENT, STREAM, None),
    "event_wait": (EVENT, STREAM, None),
    "event_synchronization": (EVENT, None, None),
    "memory_allocation": (None, None, ADDRESS),
    "memory_deallocation": (None, None, ADDRESS),
    "stream_creation": (None, STREAM, None),
    "stream_synchronization": (None, STREAM, None),
    "device_synchronization": (None, None, None),
}


def emit():
    harness.trace_all(EVENT, STREAM, ADDRESS)


@isolated
def test_each_event_arrives_with_its_time_thread_and_handles():
    register()
    start, thread = time.monotonic_ns(), threading.Thread(target=emit)
    with rp.cuda.trace() as trace, rp.cuda.trace(max_events=3) as short:
        in_rust = harness.Kinds()
        thread.start()
        thread.join()
        assert len(trace.events) == 10
    emit()
    assert [(it.kind, astuple(it)[3:]) for it in trace.events] == list(EXPECTED.items())
    assert all(start < it.time_ns < time.monotonic_ns() for it in trace.events)
    assert {it.thread for it in trace.events} == {thread.native_id}
    assert (len(short.events), short.dropped, trace.dropped) == (3, 7, 0)
    assert in_rust.seen() == [*EXPECTED] * 2

    with tempfile.TemporaryDirectory() as folder:
        trace.save(path := Path(folder, "trace.json"))
        saved = json.loads(path.read_text())["traceEvents"]
    assert [it["name"] for it in saved] == [*EXPECTED]
    assert saved[2]["args"] == {"event": "0x7", "stream": "0x0"}
    assert (saved[2]["ph"], saved[2]["ts"]) == ("i", trace.events[2].time_ns / 1000)


@isolated
@pytest.mark.parametrize("sanitizer_first", [True, False])
def test_it_coexists_with_torchs_sanitizer(sanitizer_first):
    def start_sanitizer():
        # The import alone claims the slot.
        from torch.cuda._sanitizer import CUDASanitizerDispatchMode

        return CUDASanitizerDispatchMode()

    register()
    assert "torch.cuda._sanitizer" not in sys.modules
    sanitizer = start_sanitizer() if sanitizer_first else None
    with rp.cuda.trace() as trace:
        sanitizer = sanitizer or start_sanitizer()
        harness.trace_all(EVENT, 5, ADDRESS)
    assert len(trace.events) == 10
    harness.trace_all(EVENT, 6, ADDRESS)
    assert {5, 6} <= sanitizer.event_handler.syncs.current_sync_states.keys()
    assert not torch.cuda.is_initialized()


@isolated
def test_an_exception_survives_the_events_of_the_tensors_that_it_frees():
    register()
    with rp.cuda.trace() as trace, pytest.raises(ZeroDivisionError):
        print(Memory().tensor(), 1 / 0)
    assert [event.kind for event in trace.events] == ["event_record"]
