"""Rust functions as operators. Each test has its own process, since a name is taken for good."""

import builtins
import gc
import os
import threading
import time
import weakref

import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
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
def test_what_the_schema_does_not_declare_does_not_happen(ext):
    ops, x = ext.operators(), torch.ones(2, 2)
    for either in (False, True):
        with pytest.raises(BufferError, match="take a TensorMut"):
            ops.overwrite(x, either)
        assert ops.same(x, either).zero_().shape == x.shape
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
    # The first call finds out where PyO3 keeps its count, and the others go by that.
    builtins.lines = []
    for _ in range(2):
        ops.log("alone")
        ext.under_pyo3(lambda: ops.log("under a function"))
        (thread := threading.Thread(target=ext.under_pyo3, args=[lambda: ops.log("too")])).start()
        thread.join()
    assert builtins.lines == ["alone", "under a function", "too"] * 2


class Custom(Exception):
    pass


@isolated
def test_an_exception_comes_through_a_kernel_as_itself(ext):
    ops, library = ext.operators(), torch.library.Library("python", "DEF")
    library.define("refuse(Tensor x) -> Tensor")
    library.impl("refuse", lambda _: builtins.refuse(), "CPU")
    calls = [
        lambda: ops.run_callback("refuse"),
        lambda: ext.under_pyo3(lambda: ops.wrap_error("refuse")),
        lambda: ops.call_torch("python::refuse", torch.ones(1)),
        lambda: ext.Operator("tested::run_callback")("refuse"),
        lambda: ext.Operator("python::refuse").on_threads(torch.ones(1), 2, 1),
    ]
    for call in calls:
        for kind in Custom, KeyboardInterrupt, StopIteration:
            error = kind("why")

            def refuse(error=error):
                raise error

            builtins.refuse = refuse
            with pytest.raises(kind) as raised:
                call()
            assert raised.value is error
    with pytest.raises(StopIteration, match="in the operator tested::run_callback"):
        calls[0]()


@isolated
def test_one_of_torchs_exceptions_keeps_its_class_through_a_call_and_a_kernel(ext):
    ops, large = ext.operators(), torch.ones(1).expand(1 << 24)
    for name, x, kind in [
        ("aten::argmax", torch.ones(0), IndexError),
        ("aten::linalg_inv", torch.zeros(2, 2), torch.linalg.LinAlgError),
        ("aten::exp", large, torch.OutOfMemoryError),
        ("aten::exp", torch.eye(2).to_sparse(), NotImplementedError),
    ]:
        with rp.memory.limit("1MiB"):
            with pytest.raises(kind):
                ext.Operator(name).on_threads(x, 1, 1)
            with pytest.raises(kind, match="tested::call_torch"):
                ops.call_torch(name, x)


def test_a_call_works_under_activation_checkpointing(ext):
    x = doubles(3)
    y = torch.utils.checkpoint.checkpoint(ext.Operator("aten::sin"), x, use_reentrant=False)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


@given(st.lists(st.booleans(), max_size=4), st.randoms(use_true_random=False))
def test_modes_may_be_dropped_in_any_order(modes, random):
    import ext_harness

    order, seen = random.sample(range(len(modes)), len(modes)), []
    look = lambda: seen.append((torch.is_grad_enabled(), torch.is_inference_mode_enabled()))  # noqa: E731
    ext_harness.drop_modes(modes, order, look)
    left = [[modes[place] for place in order[done + 1 :]] for done in range(len(modes))]
    assert seen == [(not it, any(it)) for it in left]


@isolated
def test_a_parallel_loop_may_call_python_that_starts_another(ext):
    torch.set_num_threads(2)
    calls = []
    ext.call_in_parallel(lambda: ext.call_in_parallel(lambda: calls.append(time.sleep(0.001))))
    assert len(calls) == 16


@isolated
def test_a_kernel_runs_with_autocast_off(ext):
    ops, layer, x = ext.operators(), torch.nn.Linear(4, 4), torch.rand(2, 4)
    with torch.autocast("cpu"):
        assert ops.project(x, layer.weight).dtype == torch.float32
        layer(x).sum().backward()
    assert layer.weight.grad is not None


@isolated
def test_forward_mode_passes_through_integers_and_never_gives_a_silent_zero(ext):
    ops, x, tangent = ext.operators(), torch.tensor([1.0, 3, 2]), torch.tensor([5.0, 7, 9])
    assert torch.func.jvp(lambda x: x[ops.largest(x)].sum(), (x,), (tangent,))[1] == 7
    torch.library.register_autograd("tested::square", lambda _, grad: grad)
    for function in lambda x: ops.square(x.double()), lambda x: ops.scale_(x.clone(), 2) or x:
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            torch.func.jvp(function, (x,), (tangent,))


@isolated
def test_a_result_that_has_another_user_is_copied(ext):
    ops, x = ext.operators(), torch.ones(4, requires_grad=True)
    for _ in range(3):
        ops.total(x).backward()
        assert all(ops.table(x.detach(), as_view).add_(1).eq(2).all() for as_view in (False, True))
    assert x.grad.tolist() == [3] * 4

    source, library = bytearray(4), torch.library.Library("python", "DEF")
    library.define("lend(Tensor x) -> Tensor")
    lenders = [rp.wrap, lambda it: torch.frombuffer(it, dtype=torch.uint8)]
    library.impl("lend", lambda _: lenders.pop()(source), "CPU")
    while lenders:
        ops.call_torch("python::lend", x.detach()).add_(1)
    assert not any(source)

    # One that it has just made is not.
    made = rp.counters().owners_made - rp.counters().owners_released
    kept = ops.cube(x.detach())
    rp.flush()
    assert rp.counters().owners_made - rp.counters().owners_released == made + 1, kept


@isolated
def test_an_argument_that_is_read_keeps_its_values_while_another_is_written(ext):
    ops, x = ext.operators(), torch.tensor([1.0, 2, 3])
    ops.axpy_(10, x[:2], x[1:])
    assert x.tolist() == [1, 12, 23]


@isolated
def test_results_are_checked_against_the_shape_function(ext):
    ops = ext.operators()
    with pytest.raises(RuntimeError, match=r"returned Char\[2\], .* says Float\[2\]"):
        ops.quantise(torch.ones(2))
    with pytest.raises(RuntimeError, match=r"returned Float\[4\], .* says Float\[2, 2\]"):
        ops.table(torch.ones(2, 2), False)
    assert ops.count_positive(torch.tensor([1.0, -1])) == 1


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
        ("pure", "every kernel of tested::scale_ must say the same of pure"),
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
    assert ops.pack(x, 4).is_meta and ops.scale_(x.float(), 1) is None
    for refused in lambda x: ops.scale_(x, 1), lambda x: ops.pack(x, -1), ops.cube:
        with pytest.raises((TypeError, ValueError)) as on_shapes:
            refused(x)
        with pytest.raises((TypeError, ValueError)) as on_values:
            refused(doubles(3, 5).detach())
        assert repr(on_shapes.value) == repr(on_values.value)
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
