"""Snapshots, tracking and out-of-memory errors on a GPU. The simulation runs no kernels."""

import functools
import gc
from importlib.util import find_spec

import pytest
import rtorchptr as rp
import torch
from gpu import each_allocator, on_gpu, on_two_gpus, simulation, use
from rtorchptr.memory._exhaustion import explain
from rtorchptr.memory._markers import limit_tensor_leaks
from support import isolated

memory, MIB = rp.memory, 1 << 20


def block(nbytes, device=0):
    return torch.empty(nbytes, dtype=torch.uint8, device=device)


def rows_on(device):
    rows = memory.snapshot().holders
    return [(it.path.rpartition("().")[2], it.nbytes) for it in rows if it.device == device]


@on_two_gpus
def test_the_rows_add_up_to_what_torch_was_asked_for():
    views, other = [block(3 * MIB + 1)[:5] for _ in range(3)], block(700, device=1)
    workspace = torch.cuda.caching_allocator_alloc(2 * MIB, 0)
    block(40 * MIB)
    assert rows_on("cuda:0") == [("views[*]", 9 * MIB + 3), ("native code", 2 * MIB)]
    assert rows_on("cuda:1") == [("other", 700)] and views and other is not None
    first, second, _ = memory.snapshot().devices
    for device in first, second:
        figures = torch.cuda.memory_stats(device.name)
        assert device.nbytes == figures["requested_bytes.all.current"]
    assert first.cached_bytes == torch.cuda.memory_reserved(0) - torch.cuda.memory_allocated(0)
    torch.cuda.caching_allocator_delete(workspace)


@on_gpu
def test_pinned_memory_says_so():
    staging = torch.empty(MIB, pin_memory=True)
    [row] = [it for it in memory.snapshot().holders if it.path.endswith("staging")]
    assert (row.device, row.nbytes, row.note) == ("cpu", staging.nbytes, "pinned")


@on_two_gpus
def test_tracking_starts_no_cuda_and_covers_each_device_once_it_starts():
    with memory.track() as report:
        assert memory.snapshot().devices and str(report) and not torch.cuda.is_initialized()
        kept = [block(3 * MIB), block(MIB, device=1), torch.ones(10)]
        block(20 * MIB, device=1)
        block(5 * MIB)
    live = [(it.device, it.nbytes, it.stack[-1].function) for it in report.live]
    assert live[:2] == [("cuda:0", 3 * MIB, "block"), ("cuda:1", MIB, "block")], live
    assert report.device_peaks == {"cpu": 40, "cuda:0": 8 * MIB, "cuda:1": 21 * MIB}
    assert report.peak_bytes == 24 * MIB + 40 and "Peak on cuda:1: 21 MiB" in str(report)
    assert str(memory.holders(report.live[1])).endswith("kept[1]")
    kept.clear()
    assert not report.live[0].alive


@each_allocator
@on_gpu
def test_a_snapshot_works_under_any_allocator_and_a_report_says_what_is_untracked(allocator):
    use(allocator)
    with memory.track() as report:
        kept = block(MIB)
    assert rows_on("cuda:0") == [("kept", kept.nbytes)]
    assert (f"the {allocator} allocator cannot be tracked" in str(report)) == (
        allocator != "native"
    )


@on_gpu
def test_the_marker_fails_a_leak_and_passes_a_workspace():
    torch.cuda.init()
    with limit_tensor_leaks(__file__) as verdict:
        torch.cuda.caching_allocator_alloc(MIB, 0)
    assert verdict() == []
    with limit_tensor_leaks(__file__) as verdict:
        kept = block(200 * MIB)
    assert "Still alive: 200 MiB" in verdict() and kept is not None


def a_small_gpu():
    return {"LD_PRELOAD": simulation(), "SIMULATED_GPU_BYTES": str(256 * MIB)}


@functools.partial(isolated, environment=a_small_gpu)
def test_running_out_names_the_holders_the_fragments_and_the_garbage():
    def serve():
        # Two to each of the allocator's segments, so that freeing every other one gives none back.
        pieces = [block(10 * MIB - 512) for _ in range(8)]
        del pieces[::2]
        history = []
        while True:
            history.append(block(24 * MIB))

    gc.disable()
    cycle = [block(16 * MIB)]
    cycle.append(cycle)
    del cycle
    with pytest.raises(torch.OutOfMemoryError) as caught:
        serve()
    assert not hasattr(caught.value, "__notes__")
    explain(caught.value)
    _, title, heading, first, second, third, fragments, garbage = caught.value.__notes__[0].split(
        "\n"
    )
    assert heading.startswith("cuda:0  200 MiB in tensors, 40 MiB cached"), heading
    assert first.split() == ["144", "MiB", "serve().history[*]"] and "serve().pieces[*]" in second
    assert fragments.startswith("40 MiB is cached but too fragmented") and "cycle" in third
    assert garbage == "gc.collect() would free 16 MiB." and title


@pytest.mark.skipif(not find_spec("prometheus_client"), reason="needs prometheus_client")
@on_gpu
def test_the_metrics_start_no_cuda_and_then_have_each_gpu():
    from rtorchptr.memory.prometheus import Collector

    def live():
        [family] = [it for it in Collector().collect() if it.name == "rtorchptr_gpu_live_bytes"]
        return [(it.labels["device"], it.value) for it in family.samples]

    assert live() == [] and not torch.cuda.is_initialized()
    kept = block(MIB)
    assert live() == [("cuda:0", kept.nbytes)]
