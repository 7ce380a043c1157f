"""Each public call that no other benchmark has, beside what its user would write without us.

Those that the peer column leaves empty have no counterpart. `rp.unsafe` and `rp.interpreter` each pass
one call on to libtorch, so one of each stands for the rest.
"""

import copy
import ctypes
import mmap
import multiprocessing
import pickle
import statistics
import timeit
import weakref

import numpy as np
import psutil
import pytest
import rtorchptr as rp
import torch
from torch.multiprocessing.reductions import StorageWeakRef

# In floats.
SIZES = {"small": 37, "large": 3_000_017}
CALLS = """
rp.wrap(array) | torch.from_numpy(array)
rp.wrap(array[::3]) | torch.from_numpy(array[::3])
rp.wrap(frozen, dtype=f32) | torch.frombuffer(frozen, dtype=f32)
rp.wrap(pages, dtype=f32, offset=4, shape=5) | torch.frombuffer(pages, dtype=f32, offset=4, count=5)
rp.wrap(view) | torch.frombuffer(view, dtype=f32)
rp.wrap(c_array) | torch.frombuffer(c_array, dtype=f32)
rp.wrap(array, copy=True) | torch.from_numpy(array.copy())
rp.wrap(swapped, copy=None) | torch.from_numpy(swapped.astype("f4"))
rp.wrap(frozen, dtype=f32).add_(1) | torch.frombuffer(frozen, dtype=f32).clone().add_(1)
rp.wrap(t) | torch.from_dlpack(t)
rp.to_numpy(t) | t.numpy()
rp.to_memoryview(t) | memoryview(t.numpy())
rp.flush() |
rp.counters() |
rp.TensorPtr(t) | t.detach()
copy.copy(handle) | copy.copy(t)
handle.tensor() | t.detach()
handle.storage() | t.untyped_storage()
handle.weak() | weakref.ref(t)
weak.lock() | stock_weak()
weak.expired | stock_weak() is None
handle.shape | t.shape
handle.strides | t.stride()
handle.storage_offset | t.storage_offset()
handle.ndim | t.ndim
handle.numel | t.numel()
handle.dtype | t.dtype
handle.device | t.device
handle.layout | t.layout
handle.is_contiguous | t.is_contiguous()
handle.requires_grad | t.requires_grad
handle.version | t._version
handle.data_address | t.data_ptr()
handle.use_count | t._use_count()
hash(handle) | hash(t)
handle.expect_contiguous() | t.contiguous()
strided.expect_contiguous() | t[::3].contiguous()
spare.share_data(t) | other.set_(t)
spare.set_requires_grad(False) | other.requires_grad_(False)
spare.with_gradient_edge(leaf) | leaf + (other - leaf).detach()
nested.nested().sizes | ragged._nested_tensor_size()
rp.TensorPtr.from_storage(storage, f32, 5).tensor() | torch.empty(0).set_(stock, 0, (5,))
rp.MaybeOwned.borrowed(t) | t.detach()
rp.StoragePtr(t) | t.untyped_storage()
rp.StoragePtr.allocate(nbytes) | torch.UntypedStorage(nbytes)
rp.StoragePtr.new_shared(nbytes) | torch.UntypedStorage._new_shared(nbytes)
rp.StoragePtr.from_data_ptr(rp.DataPtr(pages)) | torch.frombuffer(pages, dtype=f32).untyped_storage()
storage.fill(7) | stock.fill_(7)
storage.zero() | t.zero_()
storage.copy_from(twin) | stock.copy_(stock_twin)
storage.copy_from(frozen) | t.copy_(torch.frombuffer(frozen, dtype=f32))
storage.compare(twin) | torch.equal(t, same)
storage.memoryview() | memoryview(t.numpy()).cast("B")
storage.untyped_storage() | t.untyped_storage()
storage.weak() | StorageWeakRef(stock)
weak_storage.lock() | torch.UntypedStorage._new_with_weak_ptr(stock_weak_storage.cdata)
storage.nbytes | stock.nbytes()
storage.device | stock.device
storage.data_ptr.address | stock.data_ptr()
rp.DataPtr(pages, on_free=int) | weakref.finalize(torch.frombuffer(pages, dtype=f32), int)
allocator.allocate(nbytes) | torch.UntypedStorage(nbytes)
rp.Allocator.of("cpu") |
generator.get_state() | stock_generator.get_state()
generator.set_state(state) | stock_generator.set_state(state)
rp.IValue(t).value() |
rp.unsafe.from_raw(rp.TensorPtr, rp.unsafe.into_raw(rp.TensorPtr(t))) |
rp.interpreter.name() |
rp.memory.stats() | psutil.virtual_memory(), process.memory_info()
rp.memory.reset_peak() |
rp.memory.trim() |
rp.memory.parse_size("1.5GiB") |
rp.memory.format_size(nbytes) |
rp.cuda.pending_bytes() |
rp.shm.empty(size) | torch.empty(size).share_memory_()
rp.shm.Queue().close() | multiprocessing.Queue().close()
queue.empty_tensor(size) | torch.empty(size).share_memory_()
queue.qsize() | stock_queue.qsize()
queue.put(text), queue.get() | stock_queue.put(text), stock_queue.get()
queue.put(array), queue.get() | stock_queue.put(array), stock_queue.get()
queue.put(numbers), queue.get() | stock_queue.put(numbers), stock_queue.get()
rp.shm.List(words) | torch.frombuffer(b''.join(map(pickle.dumps, words)), dtype=torch.uint8).share_memory_()
list(shared_words) | [pickle.loads(it) for it in pickled_words]
"""


def inputs(size):
    """The names that the calls use."""
    t, same, other, leaf = torch.zeros(4, size).unbind()
    t, same, other, leaf = t.clone(), same.clone(), other.clone(), leaf.clone().requires_grad_()
    array, nbytes, f32 = np.ones(size, np.float32), 4 * size, torch.float32
    frozen, pages, swapped = bytes(nbytes), mmap.mmap(-1, nbytes), array.astype(">f4")
    view, c_array = memoryview(array), (ctypes.c_float * size)()
    handle, strided, spare = rp.TensorPtr(t), rp.TensorPtr(t[::3]), rp.TensorPtr(t.clone())
    weak, stock_weak = handle.weak(), weakref.ref(t)
    nested = rp.TensorPtr(ragged := torch.nested.nested_tensor([t, t[1:]]))
    storage, twin, allocator = rp.StoragePtr(t), rp.StoragePtr(same), rp.Allocator.of("cpu")
    stock, stock_twin = t.untyped_storage(), same.untyped_storage()
    weak_storage, stock_weak_storage = storage.weak(), StorageWeakRef(stock)
    generator = rp.GeneratorPtr(stock_generator := torch.Generator())
    state, queue, stock_queue = stock_generator.get_state(), rp.shm.Queue(), multiprocessing.Queue()
    text, numbers, words = "é" * size, list(range(size // 30)), list(map(str, range(size // 30)))
    shared_words, pickled_words = rp.shm.List(words), list(map(pickle.dumps, words))
    process = psutil.Process()
    return locals() | {it.__name__: it for it in (copy, multiprocessing, pickle, psutil)}


def seconds(statements, names):
    """Of one call of each, in each of five turns."""
    timers = [timeit.Timer(it, globals=names) for it in statements if it]
    counts = [max(1, int(0.004 / min(it.repeat(3, 1)))) for it in timers]
    return [[it.timeit(n) / n for it, n in zip(timers, counts, strict=True)] for _ in range(5)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", SIZES)
def test_every_call(size, note):
    names, rows = globals() | inputs(SIZES[size]), []
    for line in CALLS.strip().splitlines():
        ours, peer = map(str.strip, line.split("|"))
        turns = seconds([ours, peer], names)
        ratio = statistics.median(it[0] / it[1] for it in turns) if peer else 0
        rows.append((ratio, statistics.median(it[0] for it in turns) * 1e9, ours))
    lines = [
        f"  {call[:70]:<70}{time:>12.0f}{f'{ratio:.2f}' if ratio else '':>8}"
        for ratio, time, call in sorted(rows, reverse=True)
    ]
    note("\n".join([f"{f'Python calls on {size} inputs':<72}{'ns':>12}{'/ peer':>8}", *lines]))
