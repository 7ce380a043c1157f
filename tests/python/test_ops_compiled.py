"""Operators of ours under torch's tracers and compilers."""

import io

import pytest
import torch
from support import operators
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.not_under_memcheck


@pytest.fixture(scope="module")
def ops():
    return operators()


@pytest.fixture(autouse=True)
def nothing_stays_compiled():
    yield
    torch.compiler.reset()


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scale_", lambda: (torch.ones(2, 3), 2.0)),
        ("fill_all_", lambda: ([torch.ones(2), torch.ones(3)], torch.ones(1))),
        ("zero_", lambda: (torch.ones(2, 3).T,)),
        ("sine", lambda: (doubles(2, 3).detach().T.requires_grad_(),)),
        ("exp", lambda: (doubles(2, 3),)),
        ("product", lambda: (doubles(2, 3), doubles(2, 3), 2.0)),
        ("sum_all", lambda: ([doubles(4), doubles(4)],)),
        ("pack", lambda: (doubles(3, 5).detach(), 4)),
    ],
)
def test_opcheck_passes(ops, name, arguments):
    results = torch.library.opcheck(getattr(ops, name).default, arguments())
    assert set(results.values()) == {"SUCCESS"}


def test_one_graph_from_inductor_serves_every_size(ops):
    def step(x, counts):
        ops.scale_(counts[1:], 2)
        return sum(ops.product(ops.sine(x), ops.exp(x), 2.0)).sum(), ops.pack(x.detach(), 4) + 1

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=counter)
    for rows in (4, 9, 30):
        x, outcomes = doubles(rows, 7), []
        for function in (step, compiled):
            loss, packed = function(x, counts := torch.ones(rows))
            outcomes.append((loss, packed, counts, torch.autograd.grad(loss, x)))
        torch.testing.assert_close(*outcomes)
    assert counter.frame_count == 1


def test_an_exported_program_has_symbolic_shapes_and_can_be_saved(ops):
    class Model(torch.nn.Module):
        def forward(self, x):
            return ops.pack(ops.sine(x), 4)

    dynamic = {"x": {0: torch.export.Dim.DYNAMIC}}
    exported = torch.export.export(Model(), (doubles(6, 3).detach(),), dynamic_shapes=dynamic)
    torch.export.save(exported.run_decompositions(), file := io.BytesIO())
    x = doubles(11, 3).detach()
    torch.testing.assert_close(torch.export.load(file).module()(x), Model()(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_tracer_records_the_call_and_not_its_result(ops):
    x, y = doubles(3).detach(), doubles(3).detach()
    torch.testing.assert_close(make_fx(lambda x: ops.sine(x))(x)(y), y.sin())
    if hasattr(torch.jit, "trace"):  # Until torch 2.15.
        torch.testing.assert_close(torch.jit.trace(lambda x: ops.sine(x), x)(y), y.sin())


def test_python_can_give_the_shape_function_and_the_backward(ops):
    torch.library.register_fake("tested::square")(lambda x: x.new_empty(x.shape))
    torch.library.register_autograd(
        "tested::square",
        lambda context, grad: 2 * grad * context.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert torch.autograd.gradcheck(ops.square, doubles(3))
    assert set(torch.library.opcheck(ops.square.default, (doubles(3),)).values()) == {"SUCCESS"}


backends = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])


@backends
@pytest.mark.parametrize("requires_grad", [False, True])
def test_calls_are_neither_merged_dropped_nor_repeated(ops, backend, requires_grad):
    def model(x, weight):
        a, b = x.clone(), x.clone()
        ops.stamp_(a), ops.stamp_(b), ops.stamp_(x.clone()), ops.check_finite(x)
        return (ops.count_calls(x) - ops.count_calls(x)) * weight * (a - b)

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    x, weight = torch.ones(2), torch.ones(2, requires_grad=requires_grad)
    before, result = ops.count_calls(x), compiled(x, weight)
    if requires_grad:
        assert torch.autograd.grad(result.sum(), weight)[0].equal(result)
    assert result.all() and (ops.count_calls(x) - before).tolist() == [7, 7]
    with pytest.raises(RuntimeError, match="not finite"):
        compiled(x / 0, weight)


def test_pure_calls_may_be_merged(ops):
    def model(x, weight):
        return (ops.count_calls_purely(x) - ops.count_calls_purely(x)) * weight

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert not compiled(torch.ones(2), torch.ones(2, requires_grad=True)).any()


@backends
def test_operators_work_inside_cond(ops, backend):
    def branch(x):
        ops.check_finite(x), ops.scale_(y := x.clone(), 2)
        return ops.cube(y)

    def model(x):
        return torch.cond(x[0] > 0, branch, lambda x: x.neg(), (x,))

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    assert [compiled(torch.full((2,), it)).tolist() for it in (1.0, -1.0)] == [[8, 8], [1, 1]]
    with pytest.raises(RuntimeError, match="not finite"):
        compiled(torch.tensor([1, torch.nan]))


def test_inductor_overwrites_neither_a_kept_result_nor_a_kept_guard(ops):
    import ext_harness

    compiled = torch.compile(lambda x: ops.table(x, False) + x, fullgraph=True)
    assert [compiled(torch.ones(4))[0] for _ in range(3)] == [2, 2, 2]

    x = torch.ones(2, 2)
    address = x.data_ptr()
    torch.compile(lambda x: ops.tap(x @ x) @ ops.tap(x), fullgraph=True)(x)
    assert sorted(ext_harness.tapped()) == [[1] * 4, [2] * 4] and x.data_ptr() == address
    with pytest.raises(BufferError, match="has kept a WriteGuard"):
        torch.compile(lambda x: ops.tap_(y := x @ x) or y + 1, fullgraph=True)(x)
    ext_harness.tapped()


def test_a_view_with_a_symbolic_offset_is_mutated_where_it_lies(ops):
    def step(logits):
        last = (logits / 2)[:, -1]
        ops.decay_(last, lambda_=3, in_=1)
        return last + 1

    compiled = torch.compile(step, fullgraph=True)
    for length in 3, 4, 5:
        logits = torch.rand(2, length, 8)
        torch.testing.assert_close(compiled(logits), logits[:, -1] * 1.5 + 2)


@backends
@pytest.mark.parametrize("starts", [(0, 1, 2), (2, 0, 1)])
def test_a_view_of_an_input_is_mutated_wherever_the_input_lies(ops, backend, starts):
    compiled = torch.compile(lambda x: ops.scale_(x[1], 0), backend=backend, dynamic=False)
    for start in starts:
        compiled((base := torch.ones(6, 4))[start : start + 3])
        assert base.eq(0).all(1).nonzero().tolist() == [[start + 1]]


def test_inductor_keeps_a_clone_apart_and_reads_before_a_mutation(ops):
    def model(weight, x, saved):
        ops.scale_(x, 2)
        ops.scale_(clone := x.clone(), 3)
        saved.copy_(clone)
        early = clone.sin()
        ops.scale_(clone, 5)
        return weight * (early + clone)

    def outcome(function):
        x, saved = torch.ones(2), torch.zeros(2)
        return function(torch.ones(2, requires_grad=True), x, saved), x, saved

    torch.testing.assert_close(outcome(torch.compile(model, fullgraph=True)), outcome(model))


def test_a_number_comes_from_the_kernel_when_exported_or_compiled(ops):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x * ops.count_positive(x)

    exported = torch.export.export(Model(), (torch.ones(3),)).module()
    for model in exported, torch.compile(Model(), fullgraph=True):
        for x in torch.tensor([1.0, -1, -1]), torch.tensor([1.0, 1, -1]):
            assert model(x).equal(x * x.gt(0).sum())


def test_a_users_own_vmap_rule_comes_first(ops):
    with torch.library._scoped_library("tested", "FRAGMENT") as library:
        torch.library.register_vmap("tested::stamp_", lambda *_: (None, None), lib=library)
        x = torch.full((2, 2), -1.0)
        torch.vmap(lambda row: ops.stamp_(row) or row)(x)
        assert x.eq(-1).all()
    with pytest.raises(RuntimeError, match="mutates `y`, which must be batched"):
        torch.vmap(lambda row: ops.axpy_(1, row, torch.ones(2)) or row)(x)
