"""torch's operators obey guards, with no option set."""

import threading

import numpy as np
import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import isolated, run_python
from torch import nn


def refused(kind="Read"):
    return pytest.raises(RuntimeError, match=f"borrowed by a {kind}Guard")


WRITES = {
    "typed": lambda t: t.add_(1),
    "boxed": lambda t: t.exp_(),
    "composite": lambda t: t.clip_(2, 3),
    "item": lambda t: t.__setitem__((1, 2), 5),
    "data": lambda t: t.data.zero_(),
    "out": lambda t: torch.add(t, 1, out=t),
    "composite out": lambda t: torch.matmul(torch.eye(4) * 2, t.clone(), out=t),
    "list": lambda t: torch._foreach_add_([torch.ones(1), t], 1),
    "numpy's tensor": lambda t: torch.from_numpy(rp.to_numpy(t)).mul_(2),
    "wrapped": lambda t: rp.wrap(t).mul_(2),
    "storage": lambda t: t.untyped_storage().fill_(0),
    "vmap": lambda t: torch.vmap(lambda row: row.add_(1))(t),
    "script": lambda t: torch.jit.CompilationUnit("def f(t):\n return t.neg_()\n").f(t),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_is_refused_for_as_long_as_a_guard_lives(ext, write, mode):
    t = torch.ones(4, 3)
    with mode():
        for kind, guard in ("Read", ext.read), ("Write", ext.write):
            with guard(t[1]), refused(kind):
                write(t)
        assert t.eq(1).all()
        write(t)
    assert not t.eq(1).all()


def test_the_error_names_the_guard_the_elements_and_the_operator(ext):
    t = torch.ones(40, 30)
    with ext.read(t[7:9, 11:20]), pytest.raises(RuntimeError) as refusal:
        t.T.mul_(2)
    assert str(refusal.value).startswith(
        "this memory is borrowed by a ReadGuard, within elements [11:20, 7:9] of a tensor of shape "
        "[30, 40]. aten::mul_.Tensor would write there, through its argument 'self'."
    )


@pytest.mark.parametrize(
    "source", [lambda: np.ones(4, np.uint8), lambda: torch.ones(4).numpy(), lambda: bytearray(4)]
)
def test_a_guard_on_an_array_or_a_buffer_is_obeyed_too(ext, source):
    source = source()
    with ext.read(source), refused():
        rp.wrap(source).add_(1)


def test_readers_disjoint_writers_and_changes_of_shape_go_on(ext):
    t = torch.zeros(4, 4)
    with ext.read(t[:, ::2]):
        t[:, 1::2] += 1
        torch.add(t[:, 1::2], 1, out=t[:, 1::2])
        assert t.sum() == (t @ torch.eye(4)).sum() == 16
        t.t_().unsqueeze_(0).squeeze_().swapaxes_(0, 1).requires_grad_().detach_()
        t.resize_(2).resize_(100).zero_()
    with ext.read(t) as guard:
        t.set_(torch.ones(2)).add_(1)
        assert guard.bytes() == bytes(400) and t.numpy().sum() == 4


def test_a_tensor_over_read_only_memory_is_copied_and_not_refused(ext):
    t = rp.wrap(b"\1\2")
    with ext.read(t) as guard:
        assert t.add_(1).tolist() == [2, 3] and guard.bytes() == b"\1\2"


def sparse_rows(rows):
    return torch.sparse_coo_tensor(rows[None], torch.ones(len(rows), 3), (6, 3))


def row_mask(rows):
    return torch.zeros(6, 1, dtype=torch.bool).index_fill_(0, rows, True)


def spread(rows):
    return rows[:, None].expand(-1, 3), torch.ones(len(rows), 3)


BY_INDEX = {
    "setitem": lambda t, rows: t.__setitem__(rows, 1),
    "setitem by mask": lambda t, rows: t.__setitem__(row_mask(rows)[:, 0], 1),
    "one column": lambda t, rows: t.__setitem__((rows, 1), 1),
    "accumulate": lambda t, rows: t.index_put_((rows,), torch.ones(()), accumulate=True),
    "index_add_": lambda t, rows: t.index_add_(0, rows, spread(rows)[1]),
    "index_copy_": lambda t, rows: t.index_copy_(0, rows, spread(rows)[1]),
    "index_fill_": lambda t, rows: t.T.index_fill_(-1, rows - 6, 1),
    "index_reduce_": lambda t, rows: t.index_reduce_(0, rows, spread(rows)[1], "amax"),
    "scatter_": lambda t, rows: t.scatter_(0, *spread(rows)),
    "scatter_add_": lambda t, rows: t.scatter_add_(0, *spread(rows)),
    "scatter_reduce_": lambda t, rows: t.scatter_reduce_(0, *spread(rows), "amax"),
    "masked_fill_": lambda t, rows: t.masked_fill_(row_mask(rows), 1),
    "masked_scatter_": lambda t, rows: t.masked_scatter_(row_mask(rows), torch.ones(18)),
    "put_": lambda t, rows: t.put_(rows * 3 + 1, torch.ones(len(rows))),
    "sparse": lambda t, rows: t.add_(sparse_rows(rows)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", BY_INDEX.values(), ids=BY_INDEX)
@given(st.lists(st.integers(0, 5), max_size=4), st.integers(0, 5), st.integers(0, 2))
def test_a_write_by_index_is_refused_just_if_it_reaches_the_guard(write, rows, row, column):
    import ext_harness

    rows, t, stock = torch.tensor(rows, dtype=torch.long), torch.zeros(6, 3), torch.zeros(6, 3)
    write(stock, rows)
    with ext_harness.read(t[row, column]):
        if stock[row, column]:
            with refused():
                write(t, rows)
            assert not t.any()
        else:
            write(t, rows)
            assert t.equal(stock)


@pytest.mark.filterwarnings("ignore:An output with one or more")
def test_an_output_cannot_grow_over_a_guard_in_its_storage(ext):
    t = torch.zeros(8)
    out = t[:1]
    with ext.read(t[4:]):
        with refused():
            torch.add(torch.ones(6), 1, out=out)
        with refused():
            out[None].addbmm_(torch.ones(1, 3, 3), torch.ones(1, 3, 3)[..., :2])
        assert out.shape == (1,) and not t.any()
        assert torch.add(torch.ones(4), 1, out=out) is out
        assert t.tolist() == [2] * 4 + [0] * 4
        # Past its storage it moves to new bytes, and the guard keeps the old.
        assert torch.add(torch.ones(9), 2, out=out).tolist() == [3] * 9


def test_no_output_is_written_if_one_is_refused(ext):
    values, indices = torch.zeros(4), torch.zeros(2, dtype=torch.long)
    with ext.read(indices), refused():
        torch.sort(torch.tensor([2.0, 1.0]), out=(values[:2], indices))
    assert not values.any()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.Adagrad])
def test_an_optimiser_cannot_step_a_guarded_weight_but_reads_a_guarded_gradient(
    ext, optimizer, options
):
    weight = nn.Parameter(torch.ones(3))
    weight.grad = torch.ones(3)
    step = optimizer([weight], lr=0.1, **options).step
    with ext.read(weight.detach()), refused():
        step()
    assert weight.eq(1).all()
    with ext.read(weight.grad):
        step()
    assert weight.lt(1).all()


def test_batch_norm_is_refused_only_where_it_updates_its_statistics(ext):
    layer, x = nn.BatchNorm1d(2), torch.rand(5, 2)
    with ext.read(layer.running_var):
        with refused():
            layer(x)
        with refused():
            torch.batch_norm_update_stats(x, layer.running_mean, layer.running_var, 0.1)
        layer.eval()(x)
        torch._native_batch_norm_legit(x, None, None, *list(layer.buffers())[:2], False, 0.1, 1e-5)
    assert layer.running_var.eq(1).all()


@pytest.mark.filterwarnings("ignore")
def test_sparse_and_nested_tensors_work_as_before(ext):
    rows = [torch.ones(2), torch.ones(1)]
    with ext.read(torch.ones(1)):
        for t in torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr():
            assert t.mul_(2).to_dense().sum() == 4
        out = torch.eye(1).to_sparse()
        assert torch.add(*[torch.eye(2).to_sparse()] * 2, out=out).shape == (2, 2)
        for layout in torch.strided, torch.jagged:
            nested = torch.nested.nested_tensor(rows, layout=layout)
            assert nested.neg_().relu_().unbind()[0].tolist() == [0, 0]


@pytest.mark.parametrize("keep", ["guard", "to_numpy", "to_memoryview", "wrap"])
def test_autograd_does_not_sum_into_a_gradient_that_a_hook_has_kept(ext, keep):
    hidden, kept = torch.ones(2, requires_grad=True) * 1, []
    out = hidden + hidden * 10
    out.register_hook(lambda grad: kept.append(getattr(rp, keep, ext.read)(grad)))
    (out * 3).sum().backward()
    values = np.frombuffer(kept[0].bytes(), np.float32) if keep == "guard" else kept[0]
    assert values.tolist() == [3, 3]


def test_a_function_refuses_a_tensor_whose_gradient_it_would_lose(ext):
    x = torch.ones(2, requires_grad=True)
    for argument in x, x * 2, nn.Parameter(x), rp.TensorPtr(x):
        with pytest.raises(RuntimeError, match=r"requires grad.*detach\(\).*#\[op\]"):
            ext.read(argument)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="tangent"):
        ext.read(torch.autograd.forward_ad.make_dual(torch.ones(2), torch.ones(2)))
    with torch.no_grad():
        assert ext.read(x).bytes() == ext.read(x.detach()).bytes()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_no_view_of_ours_can_spoil_a_gradient_silently(mode):
    y = torch.ones(2, requires_grad=True) * 1
    loss = (y * y).sum()
    assert rp.to_memoryview(y).readonly and rp.to_numpy(y.detach()).flags.writeable
    with pytest.raises(ValueError):
        rp.to_numpy(y).flags.writeable = True
    with mode():
        rp.wrap(y).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:The given NumPy array")
def test_a_tensor_that_torch_made_over_a_read_only_map_is_not_written(ext, tmp_path):
    np.ones(4, np.float32).tofile(tmp_path / "rows")
    t = torch.from_numpy(np.memmap(tmp_path / "rows", np.float32, "r"))
    with pytest.raises(BufferError, match="read-only array"):
        ext.write(t)
    with pytest.raises(BufferError, match="read-only"):
        ext.write(t.numpy())
    assert not rp.to_numpy(t).flags.writeable and ext.read(t).bytes() == t.numpy().tobytes()


def test_an_array_that_a_guard_is_last_to_hold_is_freed_from_any_thread(ext):
    import weakref

    array = np.ones(4)
    guard, alive = ext.read(array[1:]), weakref.ref(array)
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(100)
    del array
    assert guard.bytes() == np.ones(3).tobytes()
    guard.close_on_a_thread()
    rp.flush()
    assert alive() is None


LARGE = torch.ones(1).expand(1 << 12, 1 << 12)
GROW = {
    "resize_": lambda t: t.resize_(LARGE.shape),
    "resize_as_": lambda t: t.resize_as_(LARGE),
    "set_": lambda t: t.set_(torch.UntypedStorage(4), 0, LARGE.shape),
    "out": lambda t: torch.add(LARGE, 1, out=t),
    "composite out": lambda t: torch.kron(LARGE[:1], LARGE[:, :1], out=t),
    "second out": lambda t: torch.frexp(LARGE, out=(t, torch.empty(0, dtype=torch.int32))),
    "factory": lambda t: torch.zeros(LARGE.shape, out=t),
}


@pytest.mark.parametrize("name", GROW)
@isolated
def test_a_tensor_keeps_its_shape_when_a_limit_refuses_it_memory(name):
    t = torch.arange(6.0).reshape(2, 3).T
    with rp.memory.limit("16MiB"), pytest.raises(torch.OutOfMemoryError):
        GROW[name](t)
    assert t.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.filterwarnings("ignore:An output with one or more")
@pytest.mark.parametrize("name", sorted(GROW.keys() - {"set_"}))
def test_a_tensor_keeps_its_shape_when_strict_borrows_or_its_source_refuses(ext, name):
    t = torch.ones(2)
    with rp.strict_borrows(), ext.write(t), pytest.raises(RuntimeError, match="borrowed"):
        GROW[name](t)
    assert t.tolist() == [1, 1]
    t = rp.wrap(np.ones(2, np.float32), writable=True)
    with pytest.raises(RuntimeError, match="not resizable"):
        GROW[name](t)
    assert t.tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:An output with one or more")
def test_a_result_reaches_just_the_elements_of_a_strided_source():
    array = np.zeros(8, np.float32)
    out = rp.wrap(array[::2], writable=True)
    with pytest.raises(RuntimeError, match=r"has shape \[3\].*source of shape \[4\]"):
        torch.add(torch.ones(3), 1, out=out)
    torch.add(torch.ones(4), 1, out=out)
    assert array.tolist() == [2, 0] * 4


@isolated
def test_the_first_guard_may_come_while_other_threads_run_operators(ext):
    done, failures = threading.Event(), []

    def work():
        t, out = torch.ones(4, 4), torch.empty(4, 4)
        while not done.is_set():
            torch.matmul(t.mul_(1).abs_(), t, out=out)
            failures.extend([] if out.eq(4).all() else [out.clone()])

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    t = torch.ones(1)
    with ext.read(t), refused():
        t.add_(1)
    done.set()
    for thread in threads:
        thread.join()
    assert not failures


@pytest.mark.not_under_memcheck
def test_collectives_obey_guards_and_do_not_write_between_a_sources_elements(tmp_path):
    run_python(f"""
        import os, numpy, pytest, torch, ext_harness, rtorchptr as rp, torch.distributed as dist
        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        t, array = torch.ones(4), numpy.zeros(8)
        with ext_harness.read(t[1]):
            for call in (
                lambda: dist.all_reduce(t),
                lambda: dist.all_gather([t, t.clone()], torch.ones(4)),
                lambda: dist.recv(t, 1 - rank),
                lambda: dist.broadcast(t, 1 - rank),
            ):
                pytest.raises(RuntimeError, call).match("borrowed by a ReadGuard")
            for part in t[::2], rp.wrap(array[::2]):
                pytest.raises(RuntimeError, dist.all_reduce, part).match("ignores strides")
            dist.all_reduce(t[2:])
            sent = t if rank == 0 else torch.zeros(4)
            dist.broadcast(sent, 0)
        assert t.tolist() == sent.tolist() == [1, 1, 2, 2]
        dist.barrier()
        os._exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
    """)
