import gc
import sys
import threading
import types
import weakref

import pytest
import rtorchptr as rp
import torch
from support import KINDS, tensor_of_kind
from torch.utils.checkpoint import checkpoint

memory = rp.memory
pytestmark = pytest.mark.not_under_memcheck


def explain(make):
    """The holders of the largest allocation that `make` leaves."""
    with memory.track() as report:
        kept = make()  # noqa: F841
    found = memory.holders(report.live[0])
    return [(it.kind, str(it).removeprefix("explain().")) for it in found]


class Slotted:
    __slots__ = ("field",)

    def __init__(self, field):
        self.field = field


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sum()


def suspended(tensor):
    yield tensor


def test_the_trackers_own_variables_are_not_holders(monkeypatch):
    tensor, found, finalize = torch.ones(1024), [], weakref.finalize

    def look(*arguments):
        found.extend(map(str, memory.holders(tensor)))
        return finalize(*arguments)

    # The tracker calls that with the storage in hand, as a snapshot at a peak may find it.
    with memory.track():
        monkeypatch.setattr(weakref, "finalize", look)
        tensor.share_memory_()
    assert found and not any("_on_mapped()" in it or "report()" in it for it in found), found


def test_every_path_is_spelled_as_python_would():
    def make():
        t = torch.ones(100)
        model = torch.nn.Sequential(torch.nn.Identity())
        model[0].register_buffer("table", t)
        space = types.SimpleNamespace(cache={"key": [0, t]})
        return space, Slotted(t), model, lambda: t, suspended(t), t.numpy(), t.untyped_storage()

    assert set(explain(make)) == {
        ("variable", "kept[0].cache['key'][1]"),
        ("variable", "kept[1].field"),
        ("variable", "kept[2][0].table"),
        ("variable", "kept[3].<lambda>.t"),
        ("variable", "kept[4].<suspended>.tensor"),
        ("variable", "kept[5]"),
        ("variable", "kept[6]"),
    }


def test_a_module_and_another_thread(monkeypatch):
    started, finish = threading.Event(), threading.Event()

    def work():
        borrowed = library.CACHE  # noqa: F841
        started.set()
        finish.wait()

    library = types.ModuleType("library")
    monkeypatch.setitem(sys.modules, "library", library)
    library.CACHE = torch.ones(3)
    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    found = memory.holders(library.CACHE)
    finish.set()
    thread.join()
    assert {"work().borrowed", "library.CACHE"} <= {holder.path for holder in found}


def test_a_small_view_of_a_large_storage():
    assert explain(lambda: torch.empty(2**24)[:4]) == [
        ("view", "kept: a view with 16 bytes of 64 MiB in use")
    ]


def test_autograd_graphs():
    weights = torch.ones(100, requires_grad=True)
    prefix = "kept.grad_fn: an autograd graph, in which"
    assert explain(lambda: weights.exp().sum() + 1) == [
        ("autograd", f"{prefix} ExpBackward0 saved it as result")
    ]
    assert explain(lambda: Square.apply(weights * 2)) == [
        ("autograd", f"{prefix} SquareBackward saved it as tensors")
    ]
    [(_, gradient)] = explain(lambda: weights.exp().sum().backward())
    assert gradient.endswith("weights.grad")


@pytest.mark.soak
def test_a_checkpoint_is_not_recomputed():
    calls = []
    inputs = torch.ones(100, requires_grad=True)
    _loss = checkpoint(lambda x: calls.append(1) or x.exp().sum(), inputs, use_reentrant=False)
    assert memory.holders(inputs) and calls == [1]


@pytest.mark.parametrize("named", [False, True])
def test_a_reference_cycle(named):
    def make():
        job = Slotted(None)
        job.field = [job, torch.ones(100)]
        return job.field[1] if named else None

    gc.disable()
    try:
        *others, (kind, text) = explain(make)
    finally:
        gc.enable()
    assert kind == "cycle" and "[1]: a reference cycle" in text
    assert others == [("variable", "kept")] * named


def test_our_handles():
    def make():
        t = torch.ones(100)
        closed = rp.TensorPtr(t)
        closed.close()
        return rp.TensorPtr(t), rp.StoragePtr(t), rp.to_numpy(t[1:]), closed, rp.WeakTensorPtr(t)

    assert explain(make) == [
        ("handle", "kept[0]: an rtorchptr.TensorPtr"),
        ("handle", "kept[1]: an rtorchptr.StoragePtr"),
        ("handle", "kept[2]: a view from rtorchptr.to_numpy or to_memoryview"),
    ]


@pytest.mark.soak
def test_what_only_native_code_holds():
    assert [kind for kind, _ in explain(lambda: torch.utils.dlpack.to_dlpack(torch.ones(9)))] == [
        "native"
    ]


def test_asking_keeps_nothing_alive_and_a_freed_entry_has_no_holder():
    with memory.track() as report:
        tensor = torch.ones(100)
    watcher = weakref.ref(tensor)
    gc.disable()
    try:
        assert "tensor" in str(report)
        del tensor
        assert watcher() is None
    finally:
        gc.enable()
    with memory.track():
        _reused = torch.ones(100)
    assert memory.holders(report.live[0]) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.soak
def test_odd_objects_are_passed_without_running_their_code():
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    _everything = [tensor_of_kind(kind) for kind in KINDS]
    touchy = Touchy()
    touchy.field = torch.ones(3)
    [holder] = memory.holders(object.__getattribute__(touchy, "field"))
    assert holder.path.endswith("touchy.field")


@pytest.mark.soak
def test_a_long_chain_is_shown_by_its_ends():
    def make():
        chain = torch.ones(100)
        for _ in range(5000):
            chain = [chain]
        return chain

    assert explain(make) == [("variable", f"kept{'[0]' * 7} ... {'[0]' * 8}")]


def test_a_model_that_will_not_go_away():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    callbacks, gone = {"on_step": model.zero_grad}, weakref.ref(model)
    del model
    assert [it.path.partition("().")[2] for it in memory.holders(gone)] == [
        "callbacks['on_step'].__self__"
    ]
    gone()[0].__dict__["parent"] = gone()
    gc.disable()
    try:
        callbacks.clear()
        found = memory.holders(gone)
    finally:
        gc.enable()
    assert (
        str(found[-1])
        == "<Sequential>: a reference cycle that gc.collect() may free: <Sequential>[0].parent"
    )
    gc.collect()
    assert memory.holders(gone) == []


@pytest.mark.parametrize(
    "make",
    [
        list,
        object,
        bytearray,
        lambda: type("Made", (), {}),
        lambda: "a" * len(KINDS),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(2, device="meta"),
    ],
)
def test_any_object_has_holders(make):
    box = {"it": make()}
    assert memory.holders(box["it"])[0].path.endswith("box['it']")


def test_the_parts_of_other_layouts_and_a_small_array_are_named():
    sparse, dense = torch.eye(300).to_sparse_csr(), torch.ones(1 << 18)
    with memory.track() as report:
        columns = sparse.clone()  # noqa: F841
    assert memory.holders(report.live[0])[0].path.endswith("columns.crow_indices()")
    assert explain(lambda: dense.clone().numpy()[:2]) == [
        ("view", "kept: a view with 8 bytes of 1 MiB in use")
    ]


def test_other_threads_build_tuples_and_run_backward_meanwhile():
    weights = torch.ones(4, requires_grad=True)
    waiting, go, built = threading.Barrier(3), threading.Event(), []

    def pause(*_):
        waiting.wait()
        go.wait()

    with memory.track() as report:
        loss = torch.ones(1 << 10, 4).mul(weights).sum()
    loss.register_hook(pause)
    threads = [
        threading.Thread(target=loss.backward),
        threading.Thread(target=lambda: built.append(tuple(pause() for _ in "a"))),
    ]
    for thread in threads:
        thread.start()
    try:
        waiting.wait()
        found = memory.holders(report.live[0])
    finally:
        go.set()
    for thread in threads:
        thread.join()
    assert built == [(None,)] and "MulBackward0 saved it" in str(found)


def test_a_subclass_that_raises_when_asked_about_itself_is_passed_over():
    class Unanswering(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise KeyError(func)

    options = {"dispatch_layout": True, "dispatch_device": True}
    tensors = [Unanswering._make_wrapper_subclass(Unanswering, (1,), **options), torch.ones(4)]
    assert any(str(it).endswith("tensors[1]") for it in memory.holders(tensors[1]))


def test_a_weak_handle_is_followed_while_it_can_be():
    cache = {"needle": torch.ones(64)}
    weak = rp.WeakStoragePtr(cache["needle"])
    assert "cache['needle']" in str(rp.memory.holders(weak))
    cache.clear()
    assert not rp.memory.holders(weak)
