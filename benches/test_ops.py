"""Operators in both directions. The first of each group is ours."""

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
    "ext_typed_add(x, 1000)",
    "tch_add(1000)",
    "linked_typed_add(x, 1000)",
    "ext_add('aten::add', x, 1000)",
    "linked_add('aten::add', x, 1000)",
)
def test_1000_additions_from_Rust(race, contender):
    race(contender, 10, x=torch.ones(1), **vars(probe))


def dozen(x, w):
    scores = x.matmul(w.t()).mul(0.5).softmax(-1)
    mixed = scores.matmul(w).add(x).relu()
    return mixed.view(2, -1).transpose(0, 1).tanh().sum(0).unsqueeze(0)


@pytest.mark.contenders(
    "for _ in range(250): ext_dozen(x, w)",
    "for _ in range(250): dozen(x, w)",
    "for _ in range(250): linked_dozen(x, w)",
    "tch_dozen(250)",
)
def test_250_times_a_dozen_calls_on_small_tensors(race, contender):
    x, w = torch.rand(4, 8), torch.rand(4, 8)
    assert probe.ext_dozen(x, w).equal(dozen(x, w))
    race(contender, 2, x=x, w=w, dozen=dozen, **vars(probe))


@pytest.mark.contenders("empty_parallel()", "x.neg_()")
def test_waking_the_threads(race, contender):
    """The tensor is just large enough for torch to use them."""
    race(contender, 500, x=torch.ones(32_769), **vars(probe))
