"""Our copies and handles give the gradients that torch's own calls would."""

import warnings

import pytest
import rtorchptr as rp
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

PARTS = {
    "all": lambda y: y,
    "a slice": lambda y: y[1:],
    "a column": lambda y: y.T[1],
    "a chunk": lambda y: y.chunk(2)[1],
}


@pytest.mark.parametrize("part", PARTS)
def test_overwriting_a_result_cuts_the_gradient_as_copy_does(ext, part):
    def gradient(overwrite):
        w = torch.ones(2, 3, requires_grad=True)
        overwrite(y := w * 2)
        y.square().sum().backward()
        return y.tolist(), w.grad.tolist()

    def ours(y):
        ext.overwrite(PARTS[part](y), [5.0] * PARTS[part](y).numel())

    def torchs(y):
        PARTS["a slice" if part == "a chunk" else part](y).copy_(torch.tensor(5.0))

    assert gradient(ours) == gradient(torchs)


def test_a_leaf_is_overwritten_and_stays_one(ext):
    w = torch.ones(2, requires_grad=True)
    ext.overwrite(w, [2, 3]), ext.overwrite(w[:1], [4])
    w.square().sum().backward()
    assert w.is_leaf and w.grad.tolist() == [8, 6]


def test_overwriting_zeroes_a_tangent(ext):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        ext.overwrite(dual[:1], [7])
        assert [it.tolist() for it in forward_ad.unpack_dual(dual)] == [[7, 1], [0, 1]]


@pytest.mark.parametrize("is_leaf", [True, False])
def test_a_hook_on_a_tied_tensor_sees_only_its_own_gradient(is_leaf):
    weight = torch.ones(1, requires_grad=True)
    target = weight if is_leaf else weight * 1
    with torch.no_grad():
        tied = rp.TensorPtr(torch.zeros(1)).with_gradient_edge(target).tensor()
    tied.register_hook(lambda grad: grad * 10)
    tied.retain_grad()
    (tied + 2 * target).backward()
    assert (weight.grad, tied.grad) == (12, 10)


def contiguous(tensor):
    return rp.TensorPtr(tensor).expect_contiguous().tensor()


def test_a_contiguous_copy_is_seen_by_whatever_watches_torchs():
    values = torch.arange(6.0).view(2, 3)
    with forward_ad.dual_level():
        copy = contiguous(forward_ad.make_dual(values, -values).T)
        assert torch.equal(forward_ad.unpack_dual(copy).tangent, -values.T)

    if hasattr(torch.jit, "trace"):  # Until torch 2.15.
        with warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(lambda x: contiguous(x.T), values, check_trace=False)
        assert torch.equal(traced(values + 1), values.T + 1)

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    seen, transposed = [], values.T
    with Record():
        contiguous(transposed)
    assert seen == [torch.ops.aten.clone.default]


@pytest.mark.parametrize(
    "make", [torch._to_functional_tensor, lambda _: torch._efficientzerotensor(4)]
)
def test_share_data_refuses_a_tensor_whose_storage_is_a_stand_in(make):
    odd, plain = rp.TensorPtr(make(torch.zeros(4))), rp.TensorPtr(torch.ones(4))
    for target, source in (odd, plain), (plain, odd):
        with pytest.raises(ValueError, match="needs plain tensors"):
            target.share_data(source)


def test_a_complex_chunk_of_a_real_result_is_cut_too(ext):
    w = torch.ones(8, requires_grad=True)
    y = w * 2
    ext.overwrite_complex(torch.view_as_complex(y.view(4, 2)).chunk(2)[1], 5)
    y.sum().backward()
    assert y.tolist() == [2] * 4 + [5, 0] * 2 and w.grad.tolist() == [2] * 4 + [0] * 4
