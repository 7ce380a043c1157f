"""On a real GPU. These need only the wheel, pytest and CuPy: `pytest --noconftest` this file."""

import contextlib
import gc
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
import weakref

import pytest
import rtorchptr as rp
import torch

# By count, because `is_available` would stop this process's children from using CUDA.
if torch.cuda.device_count() == 0:
    pytest.skip("there is no GPU", allow_module_level=True)
cupy = pytest.importorskip("cupy")
cupyx = pytest.importorskip("cupyx")
pytestmark = [pytest.mark.gpu, pytest.mark.not_under_memcheck]

SIZE = 1 << 16
ROUNDS = int(os.environ.get("GPU_ROUNDS", 1000))
# About 10 ms, in which the host frees the memory and uses it again.
SLOW_CYCLES = 20_000_000
SANITIZE = "import torch.cuda._sanitizer as it; it.enable_cuda_sanitizer()"


class ArrayInterface:
    def __init__(self, array, **overrides):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **overrides}


def run(code, prefix=(), **environment):
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=220
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rerun(names, prefix=(), **environment):
    arguments = [__file__, "--noconftest", "-q", "-k", names]
    code = f"import pytest, sys; sys.exit(pytest.main({arguments!r}))"
    assert "passed" in run(code, prefix, GPU_ROUNDS="20", **environment)


def give_a_release_its_chance():
    """An owner that waits for nothing is dropped in far less time than this."""
    with contextlib.suppress(TimeoutError):
        rp.flush(timeout=0.003)


def wrong_reads_of_device_memory(wrap, rounds, record=True):
    side, wrong = torch.cuda.Stream(), 0
    for _ in range(rounds):
        tensor = wrap(cupy.ones(SIZE, cupy.float32))
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLOW_CYCLES)
            total = tensor.sum()
        if record:
            tensor.record_stream(side)
        del tensor
        give_a_release_its_chance()
        reuse = cupy.zeros(SIZE, cupy.float32)
        torch.cuda.synchronize()
        wrong += total.item() != SIZE
        del reuse
    return wrong


def wrong_reads_of_pinned_memory(make, rounds):
    side, wrong = torch.cuda.Stream(), 0
    target = torch.empty(SIZE, device="cuda")
    for _ in range(rounds):
        source = make().fill_(1)
        assert source.is_pinned()
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLOW_CYCLES)
            target.copy_(source, non_blocking=True)
        del source
        give_a_release_its_chance()
        reuse = make().fill_(0)
        torch.cuda.synchronize()
        wrong += target.sum().item() != SIZE
        del reuse
    return wrong


def test_stock_torch_reads_freed_device_memory():
    assert wrong_reads_of_device_memory(torch.from_dlpack, 10) > 0


def test_without_recording_the_stream_so_do_we():
    assert wrong_reads_of_device_memory(rp.wrap, 10, record=False) > 0


@pytest.mark.parametrize("offer", [lambda it: it, ArrayInterface], ids=["dlpack", "interface"])
def test_wrapped_device_memory_is_never_read_after_it_is_freed(offer):
    assert wrong_reads_of_device_memory(lambda array: rp.wrap(offer(array)), ROUNDS) == 0


def cupy_pinned():
    return cupyx.empty_pinned(SIZE, "float32")


def test_stock_torch_reads_freed_pinned_memory():
    assert wrong_reads_of_pinned_memory(lambda: torch.from_numpy(cupy_pinned()), 10) > 0


@pytest.mark.parametrize(
    "make",
    [lambda: rp.wrap(cupy_pinned()), lambda: rp.cuda.pinned_empty(SIZE)],
    ids=["cupy", "ours"],
)
def test_our_pinned_memory_is_never_read_after_it_is_freed(make):
    assert wrong_reads_of_pinned_memory(make, ROUNDS) == 0


def test_a_non_blocking_copy_records_its_stream():
    # Unpinning waits for the copy too, so wrong data could not show this for our own memory.
    source, side = rp.cuda.pinned_empty(SIZE), torch.cuda.Stream()
    with rp.cuda.trace() as trace:
        with torch.cuda.stream(side):
            source.to("cuda", non_blocking=True)
        del source
    assert ("event_record", side.cuda_stream) in {(it.kind, it.stream) for it in trace.events}


@pytest.mark.parametrize("offer", [lambda it: it, ArrayInterface], ids=["dlpack", "interface"])
def test_the_consumer_waits_for_the_producers_stream(offer):
    array = cupy.zeros(SIZE, cupy.float32)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as producer:
        with torch.cuda.stream(torch.cuda.ExternalStream(producer.ptr)):
            torch.cuda._sleep(5 * SLOW_CYCLES)
        array.fill(1)
        tensor = rp.wrap(offer(array))
    assert tensor.sum().item() == SIZE and tensor.data_ptr() == array.data.ptr


def test_a_drop_does_not_wait_for_the_gpu_and_flush_does():
    source, side = ArrayInterface(cupy.ones(SIZE)), torch.cuda.Stream()
    tensor, alive = rp.wrap(source), weakref.ref(source)
    with torch.cuda.stream(side):
        torch.cuda._sleep(50 * SLOW_CYCLES)
    rp.cuda.record_stream(tensor, side)
    del source, tensor
    assert not side.query() and alive() is not None
    rp.flush(timeout=60)
    assert side.query() and alive() is None


def test_torchs_own_memory_is_still_recorded():
    rp.wrap(cupy.ones(1))
    tensor, side = torch.ones(SIZE, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(5 * SLOW_CYCLES)
        total = tensor.sum()
    rp.cuda.record_stream(tensor, side)
    del tensor
    torch.zeros(SIZE, device="cuda")
    torch.cuda.synchronize()
    assert total.item() == SIZE


def test_copies_work_and_host_views_do_not():
    storage = rp.StoragePtr(rp.wrap(cupy.zeros(4, cupy.uint8)))
    storage.copy_from(b"abc", offset=1)
    storage.fill(ord("z"), nbytes=1)
    assert storage.compare(b"zabc") == 0
    with pytest.raises(TypeError, match="no bytes in host memory"):
        storage.memoryview()


def test_read_only_memory_is_copied_or_refused():
    array = cupy.ones(4)
    source = ArrayInterface(array, data=(array.data.ptr, True))
    if torch.__version__ < (2, 13):
        with pytest.raises(NotImplementedError, match="needs torch 2.13"):
            rp.wrap(source)
    else:
        assert (rp.wrap(source).add_(1).tolist(), array.tolist()) == ([2] * 4, [1] * 4)


def test_a_release_that_frees_device_memory_does_not_break_a_capture():
    def unpooled():
        return cupy.ndarray(
            SIZE, cupy.float32, cupy.cuda.MemoryPointer(cupy.cuda.Memory(4 * SIZE), 0)
        )

    graph, static = torch.cuda.CUDAGraph(), torch.ones(4, device="cuda")
    doomed = [rp.wrap(unpooled()), rp.cuda.pinned_empty(SIZE)]
    gc.collect()
    rp.flush(timeout=60)
    released = rp.counters().owners_released
    with torch.cuda.graph(graph):
        result = static * 2
        doomed[0].record_stream(torch.cuda.current_stream())
        doomed.clear()
        with pytest.raises(RuntimeError, match="graph capture"):
            rp.flush()
        result += 1
        # Longer than a capture is taken on trust.
        time.sleep(1.5)
        assert rp.counters().owners_released == released
    rp.flush(timeout=20)
    graph.replay()
    assert result.tolist() == [3] * 4 and rp.counters().owners_released == released + 2


@pytest.mark.parametrize("first", ["", SANITIZE], ids=["after", "before"])
def test_the_trace_sees_torch_beside_the_sanitizer(first, tmp_path):
    run(f"""
        import pytest, torch, rtorchptr as rp
        {first}
        with rp.cuda.trace() as trace:
            {"" if first else SANITIZE}
            tensor = torch.ones(4096, device="cuda")
            side, event = torch.cuda.Stream(), torch.cuda.Event()
            with pytest.raises(torch.cuda._sanitizer.CUDASanitizerErrors), torch.cuda.stream(side):
                tensor.mul_(2)
            event.record()
            side.wait_event(event)
            event.synchronize(), side.synchronize(), torch.cuda.synchronize()
            del event, tensor
        trace.save({str(tmp_path / "trace.json")!r})
    """)
    kinds = {
        event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert len(kinds) == 10, kinds


def test_exit_with_pending_owners_is_clean():
    run("""
        import cupy, torch, rtorchptr as rp
        kept, dropped = rp.wrap(cupy.ones(9)), rp.wrap(cupy.ones(9))
        pinned = rp.cuda.pinned_empty(9)
        torch.cuda._sleep(2_000_000_000)
        pinned.to("cuda", non_blocking=True)
        del dropped, pinned
    """)


def test_a_forked_child_gets_an_error():
    run("""
        import os, pytest, torch, rtorchptr as rp
        pinned = rp.cuda.pinned_empty(4)
        if not (child := os.fork()):
            del pinned
            pytest.raises(RuntimeError, rp.cuda.pinned_empty, 4).match("cannot be used")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_under_the_cuda_malloc_async_backend():
    rerun(
        "never_read or still_recorded or capture", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync"
    )


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="it comes with the CUDA toolkit")
def test_under_compute_sanitizer():
    prefix = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    rerun("never_read or copies_work or read_only", prefix)
