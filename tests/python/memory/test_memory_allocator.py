import copy
import os
import pickle
import resource
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from memory_support import MIB, block, installed, live  # noqa: F401
from support import isolated, run_python

memory = rp.memory
pytestmark = pytest.mark.usefixtures("installed")
slow = pytest.mark.not_under_memcheck


@slow
def test_importing_changes_nothing_and_older_memory_goes_back_to_torch():
    run_python("""
        import torch, rtorchptr as rp
        before, packed = torch.ones(1 << 20), torch.ones(512, 512).to_mkldnn()
        grown = torch.ones(4)
        assert rp.memory.stats().peak_bytes == 0 and "not installed" in str(rp.memory.stats())
        rp.memory.install()
        del before, packed
        assert rp.memory.stats().live_bytes == rp.memory.stats().cached_bytes == 0
        assert grown.resize_(1000)[:4].sum() == 4
        assert rp.memory.stats().live_bytes == 4000
    """)


@slow
def test_another_extension_shares_the_allocator(tmp_path):
    other = shutil.copy(rp._native.__file__, tmp_path)
    run_python(f"""
        import importlib.util as util, sys, pytest, torch, rtorchptr as rp
        first = rp.memory
        spec = util.spec_from_file_location("other._native", {other!r})
        spec.loader.exec_module(util.module_from_spec(spec))
        second = sys.modules["rtorchptr.memory._native"]
        assert second.Stats is not first.Stats
        second.install()
        with first.track() as report, first.limit(5000):
            kept = torch.ones(1000)
            assert first.stats().live_bytes == second.stats().live_bytes == 4000
            assert second.stats().limit_bytes == 5000
            pytest.raises(torch.OutOfMemoryError, torch.ones, 1000)
        assert report.live[0].file == "<string>"
    """)


@pytest.mark.parametrize("nbytes", [1, 1000, 65536, 65537, 3 * MIB])
def test_a_tensor_is_aligned_counted_and_outlives_uninstall(nbytes):
    before = memory.stats()
    during = block(nbytes).fill_(7)
    memory.uninstall()
    after = block(nbytes)
    now = memory.stats()
    assert during.data_ptr() % 64 == 0 and (during == 7).all()
    assert (now.live_bytes, now.live_count) == (before.live_bytes + nbytes, before.live_count + 1)
    del during, after
    assert (live(), memory.stats().cached_bytes) == (before.live_bytes, 0)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t)), lambda t: t.untyped_storage().clone()],
    ids=["deepcopy", "pickle", "storage"],
)
def test_what_bypasses_the_registered_allocator_is_counted(duplicate):
    original = block(MIB).zero_()
    before = live()
    kept = duplicate(original)
    assert live() == before + MIB
    del kept


def test_onednn_frees_across_a_swap_in_both_directions():
    before, values = live(), torch.arange(512.0 * 512).reshape(512, 512)
    ours = values.to_mkldnn()
    assert live() >= before + 2 * MIB
    memory.uninstall()
    theirs = values.to_mkldnn()
    assert torch.equal(ours.to_dense(), values)
    del ours
    memory.install()
    del theirs, values
    assert live() == before


def test_a_view_keeps_its_block_through_a_resize():
    before, tensor = live(), block(MIB).fill_(3)
    array = rp.to_numpy(tensor)
    tensor.resize_(2 * MIB).zero_()
    other = block(MIB).zero_()
    assert (array == 3).all() and live() == before + 4 * MIB
    del array, tensor, other
    assert live() == before


@slow
def test_the_profiler_sees_allocations_and_frees():
    with torch.profiler.profile(profile_memory=True) as profile:
        block(3 * MIB)
    events = profile.profiler.kineto_results.events()
    assert [event.nbytes() for event in events if event.nbytes()] == [3 * MIB, -3 * MIB]


@slow
def test_results_are_those_of_stock_torch():
    def train():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.Linear(62, 8))
        model(torch.randn(4, 3, 64, 64)).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    ours = train()
    memory.uninstall()
    assert all(map(torch.equal, ours, train()))


@slow
@given(st.lists(st.integers(1, 70_000) | st.integers(60_000, 3 * MIB) | st.none(), max_size=30))
def test_blocks_never_overlap_and_trimming_spares_them(steps):
    before, kept = live(), {}
    for label, nbytes in enumerate(steps):
        if nbytes:
            kept[label] = block(nbytes).fill_(label + 1)
        elif kept:
            del kept[list(kept)[label % len(kept)]]
        if label % 11 == 10:
            memory.trim()
    assert live() - before == sum(map(len, kept.values()))
    assert all(t.min() == t.max() == label + 1 for label, t in kept.items())


@slow
def test_freed_pages_serve_other_sizes_without_faults_until_trimmed():
    memory.trim()
    halves = [block(32 * MIB).zero_() for _ in range(2)]
    del halves
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for size in (64, 17, 50, 33) * 5:
        block(size * MIB).zero_()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 200
    full = memory.stats()
    assert 64 * MIB <= memory.trim() == full.cached_bytes < 65 * MIB
    assert memory.stats().cached_bytes == 0
    assert memory.stats().resident_bytes < full.resident_bytes - 60 * MIB


def test_holes_that_are_no_use_are_not_kept():
    memory.reset_peak()
    kept = [block(16 * MIB) for _ in range(32)][::2]
    kept.append(block(256 * MIB))
    stats = memory.stats()
    assert stats.live_bytes + stats.cached_bytes <= 1.25 * stats.peak_bytes + 32 * MIB


@pytest.mark.parametrize("cap", [0, 1000, 5 * MIB])
def test_the_cache_keeps_to_its_cap(cap):
    memory.install(cache=cap)
    for nbytes in 900, 5000, 4 * MIB, 32 * MIB, 900:
        block(nbytes)
        assert memory.stats().cached_bytes <= cap
    assert (memory.stats().cached_bytes > 0) == (cap > 0)


@slow
def test_an_idle_cache_is_given_back():
    block(8 * MIB), block(100)
    assert memory.stats().cached_bytes > 8 * MIB
    memory.install(idle=0.01)
    while memory.stats().cached_bytes:
        time.sleep(0)


@slow
def test_a_busy_cache_gives_back_the_part_that_is_idle():
    block(128 * MIB)
    memory.install(idle=0.01)
    while memory.stats().cached_bytes > 20 * MIB:
        block(MIB)


@slow
def test_blocks_that_are_barely_touched_take_barely_any_memory():
    always = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if always.exists() and "[always]" in always.read_text():
        pytest.skip("stock torch gets huge pages here too")
    before, blocks = rp.memory.stats().resident_bytes, [block(2 * MIB) for _ in range(100)]
    for each in blocks:
        each[:1024] = 1
    assert rp.memory.stats().resident_bytes - before < 20 * MIB


@isolated
def test_a_small_tensor_takes_little_address_space():
    def mapped():
        return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")

    rp.memory.install()
    before, _kept = mapped(), block(MIB)
    assert mapped() - before < 32 * MIB


def test_an_impossible_request_is_an_error():
    with pytest.raises(torch.OutOfMemoryError, match="4 EiB is more than the system will give"):
        block(2**62)


@pytest.mark.parametrize("settings", [{"idle": -1}, {"idle": float("nan")}, {"cache": "lots"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError):
        memory.install(**settings)


@slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_swapping_and_forking_beside_busy_threads():
    stop, before = threading.Event(), live()

    def churn(label):
        while not stop.is_set():
            tensors = [block(nbytes) for nbytes in (100, 30_000, 200_000)]
            for tensor in tensors:
                tensor[:100] = label
            assert all((tensor[:100] == label).all() for tensor in tensors)

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(churn, label) for label in range(3)]
        try:
            for _ in range(10):
                memory.uninstall()
                memory.install(idle=0.001)
                inherited = block(100_000)
                inherited[-1] = 5
                if not (child := os.fork()):
                    try:
                        intact = inherited[-1].item() == 5
                        del inherited
                        block(MIB)
                        while memory.stats().cached_bytes:
                            time.sleep(0)
                        os._exit(0 if intact else 1)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
                del inherited
        finally:
            stop.set()
    assert [thread.result() for thread in threads] == [None] * 3 and live() == before


@pytest.mark.filterwarnings("ignore:.*2.13")
def test_stats_cover_wrapped_memory_the_peak_and_the_machine():
    memory.reset_peak()
    before = memory.stats()
    block(MIB)
    wrapped = rp.wrap(bytes(3000))
    during = memory.stats()
    assert during.peak_bytes == before.live_bytes + MIB
    assert during.foreign_bytes - before.foreign_bytes == 3000
    assert during.foreign_count - before.foreign_count == 1
    wrapped.zero_()
    del wrapped
    after = memory.stats()
    assert after.copied_bytes - before.copied_bytes == 3000
    assert (after.foreign_bytes, after.pending_releases) == (before.foreign_bytes, 0)
    # An emulator with larger pages than its host rounds their number down.
    physical = (os.sysconf("SC_PHYS_PAGES") + 1) * os.sysconf("SC_PAGE_SIZE")
    assert MIB < after.resident_bytes < after.total_bytes <= physical
    assert after.available_bytes < after.total_bytes
    assert f"peak {memory.format_size(after.peak_bytes)}" in " ".join(str(after).split())
