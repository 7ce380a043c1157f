"""The storage hook, on the test device. Registering that changes the process for good."""

import types

import harness
import pytest
import rtorchptr as rp
import torch
from support import Owner, isolated


def register():
    torch._register_device_module("privateuseone", types.ModuleType("test_device"))
    return harness.register_device()


def test_only_the_private_device_takes_a_hook():
    assert rp.StorageCreate.get("cpu") is None
    with pytest.raises(ValueError, match="only the PrivateUse1 device"):
        rp.StorageCreate.set("cpu", rp.StorageRequest.build)


@isolated
def test_torch_calls_a_hook_written_in_rust():
    device = register()
    torch.UntypedStorage(5, device=device)
    assert rp.StorageCreate.get(device) is None
    harness.hook_storages(device)

    storage = torch.UntypedStorage(24, device=device)
    assert (storage.nbytes(), storage.device, harness.hooked_sizes()) == (24, device, [24])
    with pytest.raises(RuntimeError, match="the storage hook panicked"):
        torch.UntypedStorage(13, device=device)
    with pytest.raises(ValueError, match="has a storage hook already"):
        rp.StorageCreate.set(device, rp.StorageRequest.build)

    assert rp.StorageCreate.get(device)(7, rp.Allocator.of(device)).nbytes == 7
    assert rp.StoragePtr.allocate(9, rp.Allocator.of(device)).device == device
    assert harness.hooked_sizes() == [24, 7, 9]
    del storage
    assert rp.counters().owners_made == rp.counters().owners_released > 0


@isolated
def test_torch_calls_a_hook_written_in_python_and_checks_its_answer():
    device, owner, seen, kept = register(), Owner(), [], []
    allocator = rp.Allocator.of(device)

    def build(request):
        seen.append((request.nbytes, request.allocator, request.resizable))
        return request.build(on_free=owner.free)

    def build_and_keep(request):
        storage = request.build()
        kept.append(storage.weak())
        return storage

    hook = build
    rp.StorageCreate.set(device, lambda request: hook(request))
    storage = torch.UntypedStorage(24, device=device)
    assert seen == [(24, allocator, True)] and (storage.nbytes(), owner.frees) == (24, 0)
    del storage
    assert owner.frees == 1

    for hook, cause in [  # noqa: B007
        (build_and_keep, "has another reference"),
        (lambda request: rp.StoragePtr.allocate(24), "is on cpu"),
        (lambda request: rp.StoragePtr.allocate(1), "1 bytes instead of 24"),
        (kept.append, "NoneType|None"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            torch.UntypedStorage(24, device=device)
    with pytest.raises(ZeroDivisionError):
        rp.StoragePtr.allocate(24, allocator)
    with pytest.raises(ValueError, match="closed"):
        kept[-1].build()
    assert rp.counters().owners_made == rp.counters().owners_released
