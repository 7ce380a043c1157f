"""A guard or a safe copy waits for just the `non_blocking` copies that conflict with it."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import rtorchptr as rp
import torch
from driver import Gate
from foreign import Memory
from gpu import on_gpu

KINDS = {
    "pinned": lambda: rp.cuda.pinned_empty(1024),
    # Before torch has started CUDA.
    "wrapped": lambda: Memory(pinned=True).tensor().view(torch.float32),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def behind(gate, work):
    """What `work` gives, which must not finish before the gate is opened."""
    with ThreadPoolExecutor(1) as pool, gate:
        result = pool.submit(work)
        assert not wait([result], timeout=0.05).done
    return result.result()


@on_gpu
@each_kind
def test_a_read_waits_for_a_copy_from_the_device(ext, kind):
    buffer, stream = KINDS[kind](), torch.cuda.Stream()
    ones = torch.ones(1024, device="cuda")
    torch.cuda.synchronize()

    def through_a_guard(array):
        with ext.read(array):
            return buffer.tolist()

    for read in [
        lambda: through_a_guard(buffer),
        lambda: through_a_guard(buffer.numpy()[5:]),
        lambda: ext.to_list(buffer),
    ]:
        buffer.zero_()
        gate = Gate(stream)
        with stream:
            buffer.copy_(ones, non_blocking=True)
        assert behind(gate, read) == [1] * 1024


@on_gpu
@each_kind
def test_a_write_waits_for_a_copy_to_the_device_and_for_nothing_else(ext, kind):
    buffer, stream = KINDS[kind](), torch.cuda.Stream()
    sent = torch.empty(512, device="cuda")

    def through_a_guard():
        with ext.write(buffer[511:]):
            buffer.numpy()[511:] = 2

    for write in [
        through_a_guard,
        lambda: ext.overwrite(buffer[:2], [2, 2]),
        lambda: rp.StoragePtr(buffer).fill(0),
    ]:
        buffer.fill_(1)
        gate = Gate(stream)
        with stream:
            sent.copy_(buffer[:512], non_blocking=True)
        with Gate(stream):
            with ext.read(buffer[:512]), ext.write(buffer[512:]):
                pass
            behind(gate, write)
        assert sent.tolist() == [1] * 512


@on_gpu
def test_no_copy_is_forgotten_among_many(ext):
    buffer, stream = rp.cuda.pinned_empty(300).zero_(), torch.cuda.Stream()
    one = torch.ones(1, device="cuda")
    torch.cuda.synchronize()
    gate = Gate(stream)
    with stream:
        for place in range(300):
            buffer[place : place + 1].copy_(one, non_blocking=True)
    assert behind(gate, lambda: ext.to_list(buffer[:1])) == [1]
    stream.synchronize()
