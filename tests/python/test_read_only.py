"""Read-only sources, on pages that the kernel protects, so that a stray write is a crash."""

import mmap
import resource
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import rtorchptr as rp
import torch
from support import address_of, data_address, isolated, needs_materializer, run_python


def protected(tensor):
    with tempfile.TemporaryFile() as file:
        file.write(rp.to_memoryview(tensor.contiguous()))
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_only(tensor):
    return rp.wrap(protected(tensor), dtype=tensor.dtype, shape=tensor.shape)


def copied():
    return rp.counters().bytes_copied


def at_once(threads, work):
    barrier = threading.Barrier(threads)

    def run(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))


def test_reading_copies_nothing():
    pages, before = protected(torch.ones(4, 4)), copied()
    tensor = rp.wrap(pages, dtype=torch.float32, shape=(4, 4))
    assert (tensor @ tensor.T + tensor[0]).sum() == 80
    assert data_address(tensor) == address_of(pages) and copied() == before
    assert torch._C._is_cow_tensor(tensor)


@pytest.mark.parametrize(
    "write",
    [
        lambda tensor: tensor.zero_(),
        lambda tensor: tensor[:].mul_(0),
        lambda tensor: torch.zeros(4, out=tensor),
        lambda tensor: tensor.numpy().fill(0),
        lambda tensor: tensor.untyped_storage().fill_(0),
        lambda tensor: torch.from_dlpack(tensor).zero_(),
    ],
)
def test_the_first_write_copies_once_for_every_view(write):
    pages, before = protected(torch.ones(4)), copied()
    tensor = rp.wrap(pages, dtype=torch.float32)
    view = tensor[1:]
    write(tensor)
    write(tensor)
    assert view.sum() == 0 and copied() - before == 16
    assert memoryview(pages).cast("f").tolist() == [1] * 4


def test_only_the_wrapped_part_is_copied():
    before = copied()
    rp.wrap(protected(torch.ones(1000)), offset=8, shape=4).zero_()
    assert copied() - before == 4


def test_writing_after_a_resize_works():
    tensor = read_only(torch.ones(4)).resize_(100)
    assert tensor[:4].add_(1).tolist() == [2] * 4


def test_a_weak_reference_does_not_keep_the_source():
    pages = protected(torch.ones(4))
    weak = rp.WeakStoragePtr(rp.wrap(pages))
    assert weak.expired
    pages.close()


def test_a_lazy_clone_that_outlives_the_tensor_does_not_write_to_the_source():
    pages = protected(torch.ones(4))
    clone = rp.wrap(pages, dtype=torch.float32)._lazy_clone()
    assert clone.add_(1).tolist() == [2] * 4
    rp.flush()
    pages.close()


@needs_materializer
@isolated
def test_threads_that_first_write_at_once_share_one_copy():
    warnings.simplefilter("error")
    pages = protected(torch.ones(4, 1 << 16))
    for _ in range(200):
        tensor, before = rp.wrap(pages, dtype=torch.float32, shape=(4, -1)), copied()
        at_once(4, lambda row, tensor=tensor: tensor[row].add_(row))
        assert tensor.mean(1).tolist() == [1, 2, 3, 4] and copied() - before == tensor.nbytes


@needs_materializer
@pytest.mark.parametrize("name", ["LSTM", "Linear"])
@isolated
def test_threads_run_one_read_only_model_at_once(name):
    usual, inputs = getattr(torch.nn, name)(128, 128), torch.randn(5, 2, 128)
    expected = usual(inputs)[0]
    for _ in range(30):
        model = getattr(torch.nn, name)(128, 128, device="meta")
        weights = {key: read_only(value) for key, value in usual.state_dict().items()}
        model.load_state_dict(weights, assign=True)
        for output in at_once(4, torch.no_grad()(lambda _, model=model: model(inputs)[0])):
            torch.testing.assert_close(output, expected)


@needs_materializer
@isolated
def test_a_copy_that_cannot_be_allocated_is_an_error_and_can_be_retried():
    tensor = rp.wrap(mmap.mmap(-1, 256 << 20, prot=mmap.PROT_READ))
    first, limits = tensor[:1], resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm") as statm:
        in_use = int(statm.read().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (128 << 20), limits[1]))
    with pytest.raises(torch.OutOfMemoryError, match="268435456 bytes"):
        first.add_(1)
    resource.setrlimit(resource.RLIMIT_AS, limits)
    assert first.add_(1) == 1


@pytest.mark.not_under_memcheck
def test_only_an_old_torch_warns_and_only_once():
    done = run_python("""
        import warnings, rtorchptr as rp
        warnings.simplefilter("always")
        rp.wrap(b"a"), rp.wrap(b"b")
    """)
    assert done.stderr.count("not thread-safe") == (torch.__version__ < (2, 13))
