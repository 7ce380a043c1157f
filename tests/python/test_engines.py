"""Ray and torch.distributed, the real ones, on loopback."""

import gc
import os
import tempfile
import warnings

import harness
import numpy as np
import rtorchptr as rp
import torch
from support import data_address, isolated

MIB = 2**20


@isolated
def test_a_tensor_over_rays_object_store_pins_its_object():
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    def store(value):
        return ray.get(ray.put(np.full(30 * MIB, value, np.uint8)))

    def addresses_of_later_objects():
        return {store(value).ctypes.data for value in range(2, 8)}

    ray.init(
        "local",
        num_cpus=0,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 * MIB,
        _node_ip_address="127.0.0.1",
    )
    try:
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
    finally:
        ray.shutdown()


def all_reduce(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    tensor = harness.owned([1.0 + rank, 10.0 * rank], None)
    address = data_address(tensor)
    torch.distributed.all_reduce(tensor)
    assert (harness.sum_in_place(tensor), data_address(tensor)) == (13, address)
    del tensor
    torch.distributed.destroy_process_group()
    rp.flush(timeout=30)
    assert (rp.counters().owners_released, rp.counters().bytes_copied) == (1, 0)


@isolated
def test_gloo_reduces_in_place_in_memory_that_rust_owns():
    with tempfile.TemporaryDirectory() as folder:
        arguments = (os.path.join(folder, "store"),)
        torch.multiprocessing.start_processes(all_reduce, arguments, 2, start_method="fork")
