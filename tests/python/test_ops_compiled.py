"""Operators of ours under torch's tracers and compilers."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.not_under_memcheck


@pytest.fixture(scope="module")
def ops():
    return __import__("ext_harness").operators()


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
