"""With a real producer and real kernels, so only on a GPU."""

import pytest
import rtorchptr as rp
import torch
from driver import Gate
from foreign import N, give_a_release_its_chance, survives
from gpu import on_gpu

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU"),
]
cupy, cupyx = pytest.importorskip("cupy"), pytest.importorskip("cupyx")


def ones():
    array = cupy.ones(N, cupy.uint8)
    torch.cuda.synchronize()
    return array


def pinned_ones():
    array = cupyx.empty_pinned(N, "uint8")
    array[:] = 1
    return array


@on_gpu
def test_cupys_pools_do_not_reuse_memory_under_a_read():
    def survives_reuse(wrap, make, overwrite):
        def record_and_reuse(tensor, stream):
            if tensor.is_cuda:
                tensor.record_stream(stream)
            tensor.set_()
            give_a_release_its_chance()
            overwrite()

        overwrite()
        return survives(lambda: wrap(make()), torch.cuda.Stream(), record_and_reuse)

    def overwrite_pinned():
        cupyx.zeros_pinned(N, "uint8")

    def overwrite_device():
        cupy.zeros(N, cupy.uint8)
        torch.cuda.default_stream().synchronize()

    for kind in (ones, overwrite_device), (pinned_ones, overwrite_pinned):
        assert not survives_reuse(torch.from_dlpack, *kind)
        assert survives_reuse(rp.wrap, *kind)


@on_gpu
def test_a_kernel_of_torchs_comes_after_the_producers():
    array = ones()
    assert rp.wrap(array).sum().item() == N
    with cupy.cuda.Stream(non_blocking=True) as producer:
        with Gate(torch.cuda.ExternalStream(producer.ptr)):
            array.data.memset_async(2, N, producer)
            total = rp.wrap(array).sum()
        assert total.item() == 2 * N
