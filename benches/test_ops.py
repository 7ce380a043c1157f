"""Operators in both directions, and the kernels of the example. The first of each group is ours."""

import llm_kernels  # noqa: F401
import probe
import pytest
import torch

library = torch.library.Library("library", "DEF")
library.define("nothing(Tensor x) -> ()")
library.impl("nothing", lambda x: None, "CPU")


@torch.library.custom_op("custom_op::nothing", mutates_args=())
def nothing(x: torch.Tensor) -> None:
    pass


@torch.library.custom_op("custom_op::zero", mutates_args=())
def zero(x: torch.Tensor) -> torch.Tensor:
    return torch.zeros(1)


zero.register_autograd(lambda context, grad: torch.zeros(1))
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.mark.contenders("ext", "cpp", "library", "custom_op", "linked")
def test_an_empty_operator(race, contender):
    op = getattr(torch.ops, contender).nothing.default
    race("op(x)", 5000, label=contender, op=op, x=torch.ones(1))


@pytest.mark.contenders("ext", "custom_op", "cpp", "linked")
def test_forward_and_backward(race, contender):
    op, x = getattr(torch.ops, contender).zero.default, torch.ones(1, requires_grad=True)
    race("op(x).backward(grad)", 500, label=contender, op=op, x=x, grad=torch.ones(1))
    assert x.grad.item() == 0


@pytest.mark.contenders("ext", "custom_op", "cpp", "linked")
def test_a_chain_of_100_forward_and_backward(race, contender):
    op, x = getattr(torch.ops, contender).zero.default, torch.ones(1, requires_grad=True)
    statement = "y = x\nfor _ in range(100): y = op(y)\ny.backward()"
    race(statement, 10, label=contender, op=op, x=x)


@pytest.mark.contenders(
    "ext_add('aten::add', x, 1000)",
    "tch_add(1000)",
    "ext_add('aten::add.Tensor', x, 1000)",
    "linked_add('aten::add', x, 1000)",
)
def test_1000_additions_from_Rust(race, contender):
    race(contender, 10, x=torch.ones(1), **vars(probe))


def apply_token_bitmask_(logits, bitmask):
    bits = bitmask[..., None] >> torch.arange(32, dtype=torch.int32) & 1
    logits.masked_fill_(bits.flatten(1) == 0, -torch.inf)


def rms_norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


KERNELS = {
    eager: {
        "ours": getattr(torch.ops.llm, eager.__name__),
        "inductor": torch.compile(eager, dynamic=False),
        "eager": eager,
    }
    for eager in (apply_token_bitmask_, rms_norm)
}


@both_dtypes
@pytest.mark.contenders("ours", "inductor", "eager")
def test_the_bitmask(race, contender, dtype):
    bitmask = torch.randint(-(2**31), 2**31, (64, 4000), dtype=torch.int32)
    names = {"logits": torch.ones(64, 128_000, dtype=dtype), "bitmask": bitmask}
    kernel = KERNELS[apply_token_bitmask_][contender]
    race("kernel(logits, bitmask)", 5, label=contender, case=dtype, kernel=kernel, **names)


@both_dtypes
@pytest.mark.contenders("ours", "inductor", "eager")
def test_RMSNorm_forward_and_backward(race, contender, dtype):
    inputs = [torch.rand(shape, dtype=dtype, requires_grad=True) for shape in ((4096, 4096), 4096)]
    kernel, grad = KERNELS[rms_norm][contender], torch.ones_like(inputs[0])

    def step():
        torch.autograd.grad(kernel(*inputs, 1e-5), inputs, grad)

    race("step()", 1, label=contender, case=dtype, step=step)
