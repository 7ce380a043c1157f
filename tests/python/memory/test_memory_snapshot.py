"""`snapshot`: its rows, their names, and differences."""

import gc
import mmap
import threading
import time
import types
import typing
import weakref

import numpy as np
import pytest
import rtorchptr as rp
import torch
from memory_support import MIB, block, command, installed  # noqa: F401
from rtorchptr.memory._report import saved
from support import KINDS, isolated, tensor_of_kind
from torch import nn
from torch.utils.checkpoint import checkpoint

memory = rp.memory
pytestmark = pytest.mark.not_under_memcheck


def rows_of(make):
    """What `make` leaves, under names that start with `kept`."""
    gc.collect()
    gc.disable()
    try:
        before = memory.snapshot()
        kept = make()  # noqa: F841
        rows = (memory.snapshot() - before).holders
    finally:
        gc.enable()
    return [
        (it.path.removeprefix("rows_of()."), it.nbytes, it.remark.replace("rows_of().", ""))
        for it in rows
    ]


def test_a_trainers_memory_by_category():
    def make():
        model = nn.Sequential(nn.Linear(100, 100, bias=False), nn.Tanh())
        model[1].register_buffer("table", torch.ones(7))
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        model(torch.ones(100)).sum().backward()
        optimizer.step()
        return types.SimpleNamespace(model=model, optimizer=optimizer)

    assert set(rows_of(make)) == {
        ("kept.model", 40000, "parameters, also held by kept.optimizer"),
        ("kept.model", 40000, "gradients, also held by kept.optimizer"),
        ("kept.model", 28, "buffers"),
        ("kept.optimizer.state[*]", 40000, "optimiser state"),
    }


def test_like_items_fold_and_unlike_ones_keep_their_names():
    def make():
        cache = {f"user {it}": {"key": block(100), "value": block(10)} for it in range(5)}
        return {"cache": cache, "pair": (None, block(7)), "set": {block(3), block(2)}}

    assert rows_of(make) == [
        ("kept['cache'][*]['key']", 500, ""),
        ("kept['cache'][*]['value']", 50, ""),
        ("kept['pair'][1]", 7, ""),
        ("kept['set'][*]", 5, ""),
    ]


def test_graphs_and_views_say_what_they_are():
    weights = torch.ones(1000, requires_grad=True)
    assert rows_of(lambda: [weights.exp().sum() for _ in range(3)])[0] == (
        "kept[*].grad_fn",
        12000,
        "activations, in 3 autograd graphs",
    )
    assert rows_of(lambda: [block(1000)[:100] for _ in range(2)]) == [
        ("kept[*]", 2000, "views that use 10% of their storages")
    ]


def test_a_row_says_how_much_of_it_another_name_holds():
    def make():
        batches = [block(1024) for _ in range(4)]
        return types.SimpleNamespace(
            batches=batches, state=types.SimpleNamespace(best=[batches[1]])
        )

    assert rows_of(make) == [("kept.batches[*]", 4096, "1 KiB also held by kept.state")]


def test_a_hook_is_named_by_its_layer_function_and_variable():
    def make():
        def keep(module, inputs, output):
            outputs.append(output)

        outputs, model = [], nn.ModuleDict({"body": nn.Sequential(nn.Identity(), nn.ReLU())})
        model.body[1].register_forward_hook(keep)
        model.body(torch.ones(10)), model.body(torch.ones(10))
        return model

    [(path, nbytes, _)] = rows_of(make)
    assert path.startswith("kept.body[1]._forward_hooks[") and nbytes == 80
    assert path.endswith("].<keep>.outputs[*]")


def test_storages_over_the_same_bytes_count_once():
    def make():
        array, pages = np.ones(1000, np.uint8), mmap.mmap(-1, 8192)
        halves = [
            torch.frombuffer(pages, dtype=torch.uint8, count=3000, offset=it) for it in (0, 2000)
        ]
        return types.SimpleNamespace(twins=[torch.from_numpy(array), rp.wrap(array)], halves=halves)

    assert [row[:2] for row in rows_of(make)] == [("kept.halves[*]", 5000), ("kept.twins[*]", 1000)]


def test_a_cycle_is_spelt_out():
    def make():
        first, second = types.SimpleNamespace(), nn.Identity()
        first.partner, second.owners, second.output = second, [first], block(100)

    assert rows_of(make) == [
        (
            "<Identity>.output",
            100,
            "a reference cycle that gc.collect() may free: <Identity>.owners[0].partner",
        )
    ]


@isolated
def test_a_cycle_inside_autograd_names_its_node():
    def make():
        with torch.autograd.graph.saved_tensors_hooks(lambda it: it, lambda it: it):
            torch.ones(100, requires_grad=True).relu()

    remarks = {remark for path, _, remark in rows_of(make) if path == "<ReluBackward0>"}
    cycle = "a reference cycle inside autograd: <ReluBackward0>._saved_result.grad_fn"
    assert remarks and all(it.endswith(cycle) for it in remarks), remarks


def test_what_a_checkpoint_and_a_tensors_hook_keep_belongs_to_the_graph():
    weights = torch.ones(1, requires_grad=True)

    def checkpointed():
        return checkpoint(lambda x: (x * weights).sum(), torch.ones(10_000), use_reentrant=False)

    def hooked():
        mask, result = torch.ones(10_000), weights * 2
        result.register_hook(lambda gradient: gradient * mask[0])
        return result.sum()

    for make in checkpointed, hooked:
        rows = rows_of(make)
        assert sum(nbytes for path, nbytes, _ in rows if path == "kept.grad_fn") >= 40_000, rows


def test_a_named_tuple_has_its_fields():
    class Step(typing.NamedTuple):
        reward: int
        observation: torch.Tensor

    assert rows_of(lambda: Step(1, block(9))) == [("kept.observation", 9, "")]


def test_a_long_chain_of_nodes_counts():
    def make():
        total = torch.ones((), requires_grad=True)
        for _ in range(5000):
            total = total.clone()
        return total

    path, nbytes, remark = rows_of(make)[0]
    assert path == "kept.grad_fn" and nbytes > MIB and remark.startswith("5,001 autograd nodes")


def test_a_long_linked_list_has_few_rows():
    def make():
        head = None
        for _ in range(3000):
            head = types.SimpleNamespace(value=block(8), next=head)
        return head

    rows = rows_of(make)
    assert len(rows) < 20 and sum(nbytes for _, nbytes, _ in rows) == 24000


def test_what_only_native_code_has_is_a_row(installed):  # noqa: F811
    [(path, nbytes, _)] = rows_of(lambda: torch.utils.dlpack.to_dlpack(block(5000)))
    assert (path, nbytes) == ("native code", 5000)
    [(path, nbytes, _)] = rows_of(lambda: torch.futures.collect_all([future_of(700)]))
    assert (path, nbytes) == ("native code", 700)


def future_of(nbytes):
    future = torch.futures.Future()
    future.set_result(block(nbytes))
    return future


def test_a_row_that_becomes_several_is_the_same_row_and_a_loss_is_negative():
    cache, old = {"a": block(100)}, block(1000)
    before = memory.snapshot()
    cache |= {key: block(100) for key in "bcde"}
    del old
    change = memory.snapshot() - before
    rows = [(it.path.partition("().")[2], it.nbytes, it.count) for it in change.holders]
    assert rows == [("cache[*]", 400, 4), ("old", -1000, -1)]
    assert str(change).startswith("cpu  -600 bytes in tensors") and "+400 bytes" in str(change)


def test_a_snapshot_keeps_nothing_alive_with_the_collector_off():
    gc.disable()
    try:
        kept = [tensor := block(100)]
        watcher, found = weakref.ref(tensor), memory.snapshot()
        del kept, tensor
        assert watcher() is None and found.holders
    finally:
        gc.enable()


def test_a_saved_snapshot_is_shown_again_and_its_names_stay_text(tmp_path, capsys):
    nasty = "<img>\nPeak: \x1b[2J"
    kept = type(nasty, (), {nasty: {nasty: block(64 * MIB)}})
    found = memory.snapshot()
    found.save_json(tmp_path / "a.json"), found.save_html(tmp_path / "a.html")
    assert saved.load(tmp_path / "a.json").holders == found.holders and kept
    assert command("report", tmp_path / "a.json") == 0 and capsys.readouterr().out == f"{found}\n"
    assert "<img>" in str(found) and "\nPeak" not in str(found) and "\x1b" not in str(found)
    assert "<img>" not in (tmp_path / "a.html").read_text()


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_tensor_is_walked():
    kept = {kind: tensor_of_kind(kind) for kind in KINDS}  # noqa: F841
    objects = np.array([None, None], dtype=object)
    objects[1] = block(77)
    assert ("objects[1]", 77) in [
        (it.path.partition("().")[2], it.nbytes) for it in memory.snapshot().holders
    ]


class Saver(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(*[x * it for it in range(12)])
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def holders_during(work, is_waiting, may_go_on):
    (thread := threading.Thread(target=work, daemon=True)).start()
    assert is_waiting.wait(60)
    holders = memory.snapshot().holders
    may_go_on.set()
    thread.join()
    return holders


@pytest.mark.parametrize("how", ["function", "generator", "setattr", "alias", "del", "attribute"])
@isolated
def test_a_gradient_that_another_thread_is_freeing_is_left_alone(how):
    class Bytes(bytearray):
        def __del__(self):
            is_freeing.set()
            may_go_on.wait()

    def function():
        for weight in model.parameters():
            weight.grad = None

    def generator():
        for weight in model.parameters():
            weight.grad = None
            yield

    def by_name(weight, name):
        setattr(weight, name, None)

    def by_alias(weight, put=setattr):
        put(weight, "grad", None)

    def delete(weight):
        del weight.grad

    def attribute():
        model.weight.grad = None

    clear = {
        "function": function,
        "generator": lambda: list(generator()),
        "setattr": lambda: [by_name(it, "grad") for it in model.parameters()],
        "alias": lambda: [by_alias(it) for it in model.parameters()],
        "del": lambda: [delete(it) for it in model.parameters()],
        "attribute": attribute,
    }[how]
    is_freeing, may_go_on = threading.Event(), threading.Event()
    model = nn.Linear(256, 256, bias=False)
    model.weight.grad = torch.frombuffer(Bytes(4 << 16), dtype=torch.float32).view(256, 256)
    holders = holders_during(clear, is_freeing, may_go_on)
    assert sum(it.nbytes for it in holders if "parameters" in it.category) == 4 << 16
    assert not any("gradients" in it.category for it in holders)


@isolated
def test_the_gradient_of_another_threads_variable_is_shown():
    def fit():
        image = torch.ones(256, 256, requires_grad=True)
        image.tanh().sum().backward()
        is_waiting.set()
        may_go_on.wait()

    is_waiting, may_go_on = threading.Event(), threading.Event()
    holders = holders_during(fit, is_waiting, may_go_on)
    assert sum(it.nbytes for it in holders if "gradients" in it.category) == 4 << 16


@isolated
def test_other_threads_train_meanwhile():
    def train():
        model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
        optimizer = torch.optim.Adam(model.parameters())
        while not stop.is_set():
            optimizer.zero_grad()
            Saver.apply(torch.cat([model(torch.ones(4, 8)) for _ in range(3)])).sum().backward()
            optimizer.step()
            model(torch.ones(8)).exp().detach_()
            steps.append(1)

    stop, steps = threading.Event(), []
    threads = [threading.Thread(target=train) for _ in range(2)]
    [it.start() for it in threads]
    while len(steps) < 2:
        time.sleep(0.01)
    found = [memory.snapshot() for _ in range(40)]
    stop.set()
    [it.join() for it in threads]
    assert all(any(it.path == "train().model" for it in each.holders) for each in found), found
