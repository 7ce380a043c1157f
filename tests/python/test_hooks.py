"""Holds torch and Python against the table of hooks in `docs/architecture.md`."""

import ctypes
import gc
import importlib
import inspect
import re
import sys
import threading
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
import zygote
from torch.utils.data._utils.collate import default_collate_fn_map

pytestmark = pytest.mark.not_under_memcheck
MANUAL = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
TABLE = MANUAL[MANUAL.index("## Hooks") :].split("\n## ")[0]
OURS = "rtorchptr", "rtorchptr.cuda", "rtorchptr.memory", "rtorchptr.shm", "harness", "ext_harness"


def fresh(test):
    """Runs a test in a process that has imported torch, and nothing of ours."""

    def run():
        code, output = zygote.run(f"import torch, test_hooks; test_hooks.{test.__name__}.body()")
        assert code == 0, output

    run.body, run.__name__ = test, test.__name__
    return run


def cpu_allocator():
    """The table of virtual functions of torch's own."""
    find = ctypes.CDLL("libc10.so")._ZN3c1022GetDefaultCPUAllocatorEv
    find.restype = ctypes.POINTER(ctypes.c_size_t)
    return find()[0]


def state():
    """Whatever a hook could change, by the name that the table would give it."""
    found = {"the CPU allocator": cpu_allocator(), "sys.meta_path": list(sys.meta_path)}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("torch", "multiprocessing", "os", "sys", "builtins"):
            for key, value in list(vars(module).items()):
                if inspect.isroutine(value) or (name == "sys" and key.startswith("_rtorch")):
                    found[f"{name}.{key}"] = value
                elif isinstance(value, type):
                    methods = vars(value).items()
                    found |= {
                        f"{value.__qualname__}.{key} of {value.__module__}": method
                        for key, method in methods
                        if callable(method) or isinstance(method, classmethod | property)
                    }
    found |= {f"ForkingPickler {it}": how for it, how in ForkingPickler._extra_reducers.items()}
    found |= {f"default_collate_fn_map {it}": how for it, how in default_collate_fn_map.items()}
    for name in torch._C._dispatch_get_all_op_names():
        found[name] = torch._C._dispatch_dump(name)
    return found


def changes(before):
    """Modules that have been imported since may have added to it, as they would without us."""
    gc.collect()
    now = state()
    added = [name for name in now.keys() - before.keys() if "rtorchptr" in f"{name}{now[name]}"]
    added += [name for name in now.keys() - before.keys() if name.startswith("UntypedStorage.")]
    changed = [name for name in before if now.get(name) != before[name]]
    return {name.split(" ")[0] if name != "the CPU allocator" else name for name in added + changed}


def listed(row):
    """The names in the first cell of the row that starts so."""
    (cell,) = re.findall(rf"^\| \*\*{row}\*\*(.*?) \|", TABLE, re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", cell))


def start():
    assert "rtorchptr" not in sys.modules
    return importlib.import_module("rtorchptr"), state()


@fresh
def test_importing_adds_one_schema_and_changes_nothing():
    importlib.import_module("torch._dynamo")
    before, threads = state(), threading.active_count()
    for name in OURS:
        if importlib.util.find_spec(name):
            importlib.import_module(name)
    assert changes(before) == listed("The runtime's address")
    assert threading.active_count() == threads


@fresh
def test_the_first_handle_adds_the_kernels_for_changes_and_no_more():
    rp, before = start()
    rp.TensorPtr(torch.ones(1))
    changed = {name.split(".")[0] for name in changes(before)}
    collectives = {name for name in before if re.fullmatch(r"c10d::\w+_", name)}
    assert changed == listed("Changes") | collectives and listed("Collectives") == {"c10d"}


@fresh
def test_only_a_guard_a_limit_or_a_writable_wrap_adds_the_kernels_for_writes():
    rp, _ = start()
    t = rp.wrap(bytearray(1))
    before = state()
    rp.to_numpy(t), rp.wrap(t), rp.strict_borrows(False), rp.memory.set_limit(None)
    assert not changes(before)
    rp.wrap(t, writable=True)
    changed = changes(before)
    assert {name.split("::")[0] for name in changed} == listed("Writes")
    assert {"aten::add_.Tensor", "aten::matmul.out", "aten::native_batch_norm"} < changed
    assert not {"aten::add.Tensor", "aten::t_", "aten::record_stream"} & changed


@fresh
def test_a_tracker_patches_torch_only_while_it_runs():
    rp, _ = start()
    rp.TensorPtr(torch.ones(1))
    with rp.memory.track():
        pass
    before = state()
    with rp.memory.track():
        with rp.memory.track():
            pass
        assert changes(before) == {f"UntypedStorage.{it}" for it in listed("Mapped storages")}
    assert not changes(before)


@fresh
def test_the_allocator_is_hooked_by_its_first_use():
    rp, before = start()
    rp.memory.stats(), rp.memory.trim()
    assert not changes(before)
    rp.memory.install()
    assert changes(before) == {"the CPU allocator"}


@fresh
def test_arenas_patch_torch_until_their_last_queue_and_tensor_have_gone():
    rp, _ = start()
    rp.TensorPtr(torch.ones(1))
    before, queue = state(), rp.shm.Queue()
    assert changes(before) == listed("Storages in arenas")
    queue.put(torch.ones(2))
    row = queue.get()[1:]
    del queue
    assert row.is_shared() and changes(before)
    del row
    assert not changes(before)
    assert rp.shm.empty(2).is_shared() and not changes(before)


@fresh
def test_the_loaders_patch_is_undone_by_the_last_of_its_users():
    rp, _ = start()
    rp.TensorPtr(torch.ones(1))
    before, first = state(), rp.shm.patch_dataloader()
    with rp.shm.patch_dataloader():
        first.undo()
        assert changes(before) == listed("Loaders")
        assert len(list(torch.utils.data.DataLoader(torch.ones(2, 2), num_workers=1))) == 2
    assert not changes(before)


@fresh
def test_another_librarys_patches_are_called_and_kept():
    ForkingPickler.register(torch.UntypedStorage, lambda _: (str, ("earlier",)))
    rp, _ = start()
    shared, calls = rp.shm.empty(2), []
    assert ForkingPickler.loads(ForkingPickler.dumps(torch.UntypedStorage(4))) == "earlier"

    ours = torch.UntypedStorage.is_shared
    torch.UntypedStorage.is_shared = theirs = lambda self: calls.append(1) or ours(self)
    assert shared.is_shared()
    del shared
    assert not torch.ones(1).is_shared()
    assert torch.UntypedStorage.is_shared is theirs and calls == [1, 1]


@fresh
def test_another_librarys_kernel_is_called_for_as_long_as_it_is_registered():
    calls, library = [], torch.library.Library("aten", "IMPL")
    library.impl("resize_", lambda self, size: calls.append(size) or self, "BackendSelect")
    rp, _ = start()
    t = rp.wrap(bytearray(1))
    assert t.resize_(3).shape == (1,) and calls == [[3]]
    library._destroy()
    assert t.resize_(4).shape == (4,) and calls == [[3]]


@fresh
def test_a_linked_extension_of_another_version_is_refused():
    library = torch.library.Library("_rtorchptr", "FRAGMENT")
    library.define(f"runtime(int version=0, int table={id(None)}) -> ()")
    for name in "rtorchptr", "harness":
        if importlib.util.find_spec(name):
            with pytest.raises(ImportError, match="has version 0 of its runtime.*Rebuild each"):
                importlib.import_module(name)
