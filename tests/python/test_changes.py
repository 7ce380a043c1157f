"""What may happen while torch gives a tensor other bytes."""

import threading
import time
import weakref

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import isolated, needs_materializer

BIG = 1 << 22
MOVES = {
    "grow": lambda t: t.resize_(2 * BIG),
    "out": lambda t: torch.zeros(2 * BIG, dtype=torch.uint8, out=t.resize_(0)),
    "shrink the storage": lambda t: t[:1].untyped_storage().resize_(16),
    "empty the storage": lambda t: t.untyped_storage().resize_(0),
    "grow by set_": lambda t: t.new_empty(0).set_(t.untyped_storage(), 0, (2 * BIG,)),
    "share": lambda t: t.share_memory_(),
}


@pytest.mark.parametrize("guarded", [False, True])
@isolated
def test_a_thread_reads_a_tensor_that_python_keeps_setting(ext, guarded):
    t = torch.ones(8)

    def change():
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            for size in 3, 40_000, 500:
                t.set_(torch.full((1,) * (size % 7) + (size,), float(size)))
                t.set_(torch.full((size,), 2.0).untyped_storage())
                t.resize_(1), t.set_()

    alike, mixed = ext.read_during(t, guarded, change)
    assert alike > 0 and mixed == 0


@pytest.mark.parametrize("viewed", [False, True])
@pytest.mark.parametrize("move", MOVES)
@isolated
def test_a_finalizer_sees_the_storage_whole_and_runs_by_the_next_line(move, viewed):
    source, seen = np.ones(BIG, np.uint8), []
    t = rp.wrap(source)
    storage = rp.StoragePtr(t)

    def finalize():
        storage.zero()
        seen.append((storage.nbytes, len(storage.memoryview())))

    weakref.finalize(source, finalize)
    del source
    if viewed:
        rp.to_numpy(t)
    MOVES[move](t)
    assert seen == [(storage.nbytes,) * 2]
    del t
    storage.close()
    assert rp.to_numpy(torch.ones(2 * BIG, dtype=torch.uint8))[::4096].all()


@isolated
def test_on_another_thread_a_flush_waits_for_such_a_finalizer():
    source, seen = np.ones(BIG, np.uint8), []
    t = rp.wrap(source)
    weakref.finalize(source, lambda: seen.append(rp.StoragePtr(t).nbytes))
    del source
    thread = threading.Thread(target=lambda: t.untyped_storage().resize_(16))
    thread.start(), thread.join(), rp.flush()
    assert seen == [16]


@isolated
def test_a_finalizer_sees_the_tensor_whole_after_set_():
    source, seen = np.ones(BIG, np.uint8), []
    t = rp.wrap(source)
    weakref.finalize(source, lambda: seen.append(t.sum().item()))
    del source
    t.set_(torch.ones(3, dtype=torch.uint8))
    assert seen == [3]


def test_resizing_is_still_traced_and_faked():
    def grow(x):
        return x.clone().resize_(2, 3).set_(x)

    assert torch.compile(grow, backend="aot_eager")(torch.ones(6)).shape == (6,)
    assert grow(torch.ones(6, device="meta")).shape == (6,)


@needs_materializer
@isolated
def test_a_resize_during_the_copy_of_read_only_memory_leaves_the_storage_whole(ext):
    size = 1 << 22
    for _ in range(20):
        t = rp.wrap(bytes(size))
        writer = threading.Thread(target=ext.write_without_the_gil, args=(t[:1],))
        writer.start(), t.resize_(4 * size), writer.join()
        assert t.fill_(1)[::4096].all()
