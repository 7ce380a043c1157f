"""Ray and torch.distributed, the real ones, on loopback."""

import contextlib
import functools
import gc
import os
import runpy
import sys
import tempfile
import warnings

import harness
import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import data_address, isolated
from test_docs import ROOT, blocks

MIB = 2**20


def run_from_the_docs(word, **names):
    (block,) = (it for it in blocks(ROOT / "docs/wrap.md", "engine") if word in it.code)
    block.run(names := {"rp": rp, "torch": torch, **names})
    return names


needs_ray = pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no wheel for it")


@contextlib.contextmanager
def local_ray():
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(
        "local",
        num_cpus=0,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 * MIB,
        _node_ip_address="127.0.0.1",
    )
    try:
        yield ray
    finally:
        ray.shutdown()


@needs_ray
@isolated
def test_a_tensor_over_rays_object_store_pins_its_object():
    def store(value):
        return ray.get(ray.put(np.full(30 * MIB, value, np.uint8)))

    def addresses_of_later_objects():
        return {store(value).ctypes.data for value in range(2, 8)}

    with local_ray() as ray:
        array = store(1)
        address = array.ctypes.data
        assert not array.flags.writeable
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings("ignore", "before torch 2.13")
            tensor = rp.wrap(array)
        del array
        gc.collect()
        # The store has room for two, so it would reuse these bytes if it could.
        assert address not in addresses_of_later_objects()
        assert (tensor.min().item(), tensor.max().item()) == (1, 1)
        assert (data_address(tensor), rp.counters().bytes_copied) == (address, 0)
        del tensor
        assert address in addresses_of_later_objects()
        names = run_from_the_docs("ray", ray=ray, reference=ray.put(np.arange(3)))
        assert names.pop("weights").tolist() == [0, 1, 2]


def all_reduce(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # What torchrun would give it through the environment.
    torch.distributed.init_process_group = functools.partial(
        torch.distributed.init_process_group, init_method=f"file://{store}", rank=rank, world_size=2
    )
    buffer = np.full(2, 1 + rank, np.float32)
    run_from_the_docs("gloo", buffer=buffer)
    assert buffer.tolist() == [3, 3]
    tensor = harness.owned([1.0 + rank, 10.0 * rank], None)
    address = data_address(tensor)
    torch.distributed.all_reduce(tensor)
    assert (harness.sum_in_place(tensor), data_address(tensor)) == (13, address)
    del tensor
    torch.distributed.destroy_process_group()
    rp.flush(timeout=30)
    assert (rp.counters().owners_released, rp.counters().bytes_copied) == (2, 0)


@isolated
def test_gloo_reduces_in_place_in_memory_that_rust_owns():
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"),)
        torch.multiprocessing.start_processes(all_reduce, arguments, 2, start_method="fork")


class Replica:
    def __init__(self, path):
        self.model, self.weights = torch.nn.Linear(2, 1, device="meta"), rp.shm.Subscriber(path)

    def answer(self):
        assert self.weights.wait(60) and self.weights.update(self.model)
        return self.weights.version, self.model(torch.ones(2)).item()


@needs_ray
@isolated
def test_rays_actors_serve_each_version():
    with local_ray() as ray, tempfile.TemporaryDirectory() as folder:
        model, publisher = torch.nn.Linear(2, 1), rp.shm.Publisher(f"{folder}/w")
        actors = [ray.remote(num_cpus=0)(Replica).remote(f"{folder}/w") for _ in range(2)]
        for _ in range(5):
            model.reset_parameters()
            expected = publisher.publish(model), model(torch.ones(2)).item()
            assert ray.get([actor.answer.remote() for actor in actors]) == [expected] * 2


def relay(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    example = runpy.run_path(str(ROOT / "examples/relay_weights.py"))
    # Each rank stands for a machine.
    publisher = rp.shm.Publisher(f"{folder}/{rank}")
    weights = rp.shm.Subscriber(f"{folder}/{rank}")
    for number in [3, 9]:
        torch.manual_seed(number)
        table = torch.rand(3, 2)
        version = {"in": table, "out": table, "turned": torch.rand(2, 4).T, "n": torch.tensor(1)}
        if rank == 0:
            publisher.publish(version, number=number)
            assert weights.wait(60)
            example["send"](weights)
        else:
            assert example["receive"](publisher) == number and weights.wait(60)
            received = weights.latest()
            torch.testing.assert_close(received, version, rtol=0, atol=0)
            assert received["in"] is received["out"] and weights.version == number
    torch.distributed.destroy_process_group()


@isolated
def test_gloo_relays_a_version_to_another_publisher():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(relay, (folder,), 2, start_method="fork")
