"""Reaching the bytes of three tensors, one of them written. The first of each group is ours."""

import random

import probe
import pytest
import torch


def three():
    return torch.ones(1), torch.ones(1), torch.zeros(1)


@pytest.mark.contenders(
    "guards(a, b, c)",
    "rust_numpy(x, y, z)",
    "addresses(a.data_ptr(), b.data_ptr(), c.data_ptr())",
    "copies(a, b, c)",
)
def test_three_guards(race, contender):
    tensors = three()
    arrays = [tensor.numpy() for tensor in tensors]
    race(contender, **vars(probe), **dict(zip("abcxyz", [*tensors, *arrays], strict=True)))
    assert tensors[2].item() == 2


@pytest.mark.contenders("ext_guards(a, b, c)", "rust_numpy(x, y, z)")
def test_three_guards_through_the_table(race, contender):
    test_three_guards(race, contender)


@pytest.mark.contenders("guards(x, y, z)", "rust_numpy(x, y, z)")
@pytest.mark.parametrize("owner", ["numpy", "torch"])
def test_three_guards_on_arrays(race, contender, owner):
    x, y, z = (it.numpy().copy() if owner == "numpy" else it.numpy() for it in three())
    race(contender, case=f"that {owner} owns", **vars(probe), x=x, y=y, z=z)
    assert z.item() == 2


@pytest.mark.contenders("guards(a, b, c)", "rust_numpy(a.numpy(), b.numpy(), c.numpy())")
def test_tensors_never_guarded_before(race, contender):
    calls = 2000
    setup = f"fresh = iter(kept := [three() for _ in range({calls})])"
    statement = f"a, b, c = next(fresh); {contender}"
    race(statement, calls, setup, contender, three=three, **vars(probe))


@pytest.fixture(scope="module")
def crowd():
    tensors = [torch.ones(1) for _ in range(100_003)]
    random.Random(0).shuffle(tensors)
    return tensors


@pytest.mark.contenders("beside 100,000 other guards", "alone")
def test_three_guards_in_a_crowd(race, contender, crowd):
    a, b, c, *others = crowd
    held = probe.hold([] if contender == "alone" else others)
    race("guards(a, b, c)", label=contender, guards=probe.guards, a=a, b=b, c=c, held=held)


@pytest.mark.contenders("to_vec(t)", "t.contiguous()")
def test_a_transposed_copy(race, contender):
    race(contender, 3, to_vec=probe.to_vec, t=torch.rand(2048, 2048).T)
