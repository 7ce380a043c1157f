"""Rust functions as operators. Each test has its own process, since a name is taken for good."""

import builtins
import gc
import os
import threading
import weakref

import pytest
import rtorchptr as rp
import torch
from support import KINDS, isolated, tensor_of_kind
from torch.autograd import forward_ad, gradcheck


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@isolated
def test_the_schema_comes_from_the_signature(ext):
    ops = ext.operators()
    schemas = [op.default._schema for op in (ops.scale_, ops.fill_all_, ops.zero_, ops.product)]
    assert list(map(str, schemas)) == [
        "tested::scale_(Tensor(a0!) x, float by) -> ()",
        "tested::fill_all_(Tensor(a0!)[] tensors, Tensor(a1!)? last=None) -> ()",
        "tested::zero_(Tensor(a0!) x) -> ()",
        "tested::product(Tensor a, Tensor b, float k) -> (Tensor, Tensor)",
    ]


@isolated
def test_each_kind_of_value_goes_in_and_out(ext):
    ops = ext.operators()
    values = 255, -1.5, True, "naïve", torch.bfloat16, [2**62, -3], torch.device("meta")
    # torch gives any operator's dtype to Python as its number.
    echoed = *values[:4], torch.ops.prim.dtype(torch.ones(1, dtype=values[4])), *values[5:]
    assert ops.echo(*values) == (*echoed, None) and ops.echo(*values, h=2) == (*echoed, 2.0)
    with pytest.raises(ValueError, match="tested::echo: argument `a`: 256 .* u8"):
        ops.echo(256, *values[1:])


@isolated
def test_a_mutated_argument_is_written_in_place_and_autograd_notices(ext):
    ops, whole = ext.operators(), torch.ones(3, 2)
    saved = (torch.ones(2, requires_grad=True) * whole[0]).sum()
    ops.fill_all_([whole[0], whole[1]], whole[2])
    ops.scale_(whole.T, 2)
    assert whole.tolist() == [[0, 0], [2, 2], [4, 4]]
    ops.zero_(whole[2])
    assert whole.sum() == 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
    with torch.inference_mode():
        ops.scale_(inside := torch.ones(1), 3)
    with pytest.raises(RuntimeError, match="[Ii]nference"):
        ops.scale_(inside, 3)
    assert inside.item() == 3


@isolated
def test_guards_conflict_with_each_other_and_with_those_outside(ext):
    ops, x = ext.operators(), torch.ones(2)
    with pytest.raises(BufferError, match="argument `last`: .*already borrowed"):
        ops.fill_all_([x], x)
    with ext.read(x), pytest.raises(BufferError, match="tested::zero_"):
        ops.zero_(x)
    with ext.write(x), pytest.raises(BufferError, match="tested::times"):
        ops.times(x, x)
    assert ops.times(x, x).tolist() == [1, 1]


@isolated
def test_what_the_schema_does_not_declare_is_refused(ext):
    ops, x = ext.operators(), torch.ones(2, 2)
    for either in (False, True):
        with pytest.raises(BufferError, match="take a TensorMut"):
            ops.overwrite(x, either)
        with pytest.raises(RuntimeError, match="tested::same returned a tensor that shares"):
            ops.same(x, either)
    assert x.sum() == 4


@isolated
def test_an_error_or_a_panic_is_an_exception_and_leaks_nothing(ext):
    ops, before = ext.operators(), rp.counters()
    for how, kind, message in [
        ("no {good}", ValueError, "tested::fail: no {good}"),
        ("panic", RuntimeError, "tested::fail: panicked: the kernel is upset"),
        ("panic with a number", RuntimeError, "panicked: with no message"),
    ]:
        gone = weakref.ref(x := torch.ones(2))
        with pytest.raises(kind, match=message):
            ops.fail(x, how)
        ext.write(x).close()
        del x
        rp.flush(), gc.collect()
        assert gone() is None
    after = rp.counters()
    assert after.owners_made - before.owners_made == 3
    assert after.owners_released - before.owners_released == 3
    with pytest.raises(TypeError, match="argument `x`: .*int64, not float32"):
        ops.scale_(torch.ones(1, dtype=torch.int64), 1)


@isolated
def test_no_kind_of_tensor_crashes_a_kernel(ext):
    ops, done = ext.operators(), set()
    for kind in KINDS:
        for op in (ops.zero_, ops.sine, lambda x: ops.times(x, x), lambda x: ops.scale_(x, 2)):
            try:
                op(tensor_of_kind(kind))
                done.add(kind)
            except (RuntimeError, TypeError, ValueError, AssertionError) as error:
                # torch's own operators say that of a tensor that has escaped from vmap.
                assert "INTERNAL ASSERT" not in str(error) or kind == "batched", kind
    assert {"plain", "fake", "read-only"} <= done and not {"emptied", "shrunk"} & done


@isolated
def test_a_kernel_runs_without_the_gil_and_can_take_it(ext):
    ops = ext.operators()

    def wake():
        while not ext.has_arrived():
            os.sched_yield()
        ext.wake()

    threading.Thread(target=wake).start()
    assert ops.meet(torch.ones(1))
    builtins.refuse = lambda: int("seven")
    with pytest.raises(ValueError, match="tested::run_callback: .*invalid literal"):
        ops.run_callback("refuse")
    with pytest.raises(RuntimeError, match="tested::wrap_error: ValueError: invalid literal"):
        ext.under_pyo3(lambda: ops.wrap_error("refuse"))


@isolated
def test_a_registration_that_cannot_work_says_why(ext):
    with pytest.raises(ValueError, match="sine_backward is the backward of tested::sine,"):
        ext.register_wrongly("no backward")
    library = torch.library.Library("tested", "FRAGMENT")
    library.define("sine_backward(Tensor a, Tensor b, Tensor c) -> Tensor")
    with pytest.raises(RuntimeError, match="something else has registered"):
        torch.ops.tested.sine(doubles(1)).backward()
    ext.register_wrongly("twice")
    library.define("taken() -> ()")
    for how, message in [
        ("twice", "tested::scale_ is registered already for cpu"),
        ("another schema", r"tested::scale_ is registered already as .*float by"),
        ("taken", "tested::taken is defined already"),
        ("nowhere", "abacus"),
        ("keyword", "def"),
    ]:
        with pytest.raises(ValueError, match=message):
            ext.register_wrongly(how)
    torch.ops.tested.scale_(x := torch.ones(1), 2)
    assert x.item() == 2


@isolated
def test_gradients_are_right(ext):
    ops, x, y = ext.operators(), doubles(2, 3), doubles(2, 3)
    assert gradcheck(ops.sine, x) and gradcheck(ops.exp, x)
    assert gradcheck(lambda x, y: ops.product(x, y, 3), (x, y))
    assert gradcheck(
        lambda x, y: ops.sum_all([x, y.detach(), y, x]).sum() - y.detach().sum(), (x, y)
    )
    ops.product(x, y.detach(), 3)[1].sum().backward()
    assert torch.equal(x.grad, torch.full_like(x, 3))
    with torch.no_grad():
        assert not ops.sine(x).requires_grad


@isolated
def test_what_is_saved_is_checked_and_freed_as_torchs_own(ext):
    ops, x = ext.operators(), doubles(3)
    gone = weakref.ref(y := ops.exp(x))
    y.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    y = ops.sine(changed := x * 1)
    assert gone() is None and y.grad_fn.name() == "tested::sineBackward"
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    for _ in range(100_000):
        y = ops.sine(y)
    del y  # A destructor that recursed would overflow the stack.
    y = torch.utils.checkpoint.checkpoint(ops.sine, x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


@isolated
def test_a_missing_derivative_is_an_error_that_names_the_operator(ext):
    ops, x = ext.operators(), doubles(3)
    with pytest.raises(RuntimeError, match="tested::square has no backward"):
        ops.square(x).sum().backward()
    [first] = torch.autograd.grad(ops.sine(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="tested::sine_backward has no backward"):
        first.sum().backward()
    for part in (slice(None), slice(1)):
        ops.scale_((y := x.float())[part], 2)
        with pytest.raises(RuntimeError, match="tested::scale_ has no backward"):
            y.sum().backward()
    with pytest.raises(RuntimeError, match="returns multiple views"):
        ops.zero_((y := x * 1).chunk(2)[0])
    assert torch.equal(y, x)
    with pytest.raises(RuntimeError, match="`x` is a leaf"):
        ops.zero_(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="tested::sine"):
        ops.sine(forward_ad.make_dual(x.detach(), x.detach()))


@isolated
def test_a_result_that_rust_keeps_gets_no_history(ext):
    ops = ext.operators()
    assert ops.constant(doubles(1)).requires_grad and not ops.constant(torch.ones(1)).requires_grad


@isolated
def test_a_shape_function_serves_the_meta_device(ext):
    ops, x = ext.operators(), torch.empty(3, 5, dtype=torch.float64, device="meta")
    assert ops.pack(x, 4).shape == ops.pack(doubles(3, 5), 4).shape == (4,)
    assert ops.pack(x, 4).is_meta and ops.scale_(x, 1) is None
    with pytest.raises(RuntimeError, match="tested::pack: panicked: .*divided by zero"):
        ops.pack(x, 0)
    with pytest.raises(RuntimeError, match="tested::square has no shape function"):
        ops.square(x)


@isolated
def test_the_profiler_shows_both_directions(ext):
    ops = ext.operators()
    with torch.profiler.profile() as profile:
        ops.exp(doubles(3)).sum().backward()
    names = {event.name for event in profile.events()}
    assert {"tested::exp", "tested::expBackward", "tested::times", "aten::mul"} <= names


@isolated
def test_parallel_follows_torchs_threads_and_survives_a_fork(ext):
    ops = ext.operators()
    for threads in (3, 1, 5, 2, 4, 6, 3):
        torch.set_num_threads(threads)
        assert ops.threads() == threads
    if not (child := os.fork()):
        os._exit(ops.threads())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
