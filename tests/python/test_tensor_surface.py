"""`IValue`, the undefined tensor, nested tensors, `ShareData`, autograd, generators and names."""

import collections
import struct

import pytest
import rtorchptr as rp
import torch
from support import Owner, tensor_of_kind

HAS_NAMES = torch.__version__ < (2, 13)


@pytest.mark.parametrize(
    ("value", "tag"),
    [
        (None, "None"),
        (True, "Bool"),
        (-3, "Int"),
        (1.5, "Double"),
        ("naïve", "String"),
        (torch.device("cuda:1"), "Device"),
        ([], "GenericList"),
        ([1, 2], "GenericList"),
    ],
)
def test_an_ivalue_gives_back_what_went_in(value, tag):
    ivalue = rp.IValue(value)
    assert (ivalue.tag, ivalue.value(), type(ivalue.value())) == (tag, value, type(value))
    with pytest.raises(TypeError, match="not a tensor"):
        ivalue.tensor_ptr()


def test_an_ivalue_holds_one_reference_to_its_tensor():
    owner = Owner()
    tensor = owner.tensor()
    single, several = rp.IValue(tensor), rp.IValue([tensor, tensor])
    assert tensor._use_count() == 4 and single.value() is several.value()[1] is tensor
    assert single.tensor_ptr().address == tensor._cdata
    del tensor, several
    assert owner.frees == 0
    del single
    assert owner.frees == 1


def test_the_undefined_tensor_is_never_counted_or_freed():
    address = rp.unsafe.undefined_tensor()
    for _ in range(3):
        assert rp.unsafe.from_raw(rp.TensorPtr, address) is None
        assert rp.unsafe.from_borrowed(rp.TensorPtr, address) is None
        undefined = rp.IValue.undefined_tensor()
        assert (undefined.tag, undefined.value(), undefined.tensor_ptr()) == ("Tensor", None, None)


def test_the_parts_of_a_nested_tensor_agree_with_torch():
    tensor = tensor_of_kind("nested").transpose(1, 2)
    parts = rp.TensorPtr(tensor).nested()
    assert torch.equal(parts.sizes, tensor._nested_tensor_size())
    assert torch.equal(parts.strides, tensor._nested_tensor_strides())
    assert torch.equal(parts.offsets, tensor._nested_tensor_storage_offsets())
    parts.buffer.fill_(4)
    parts.sizes.zero_()
    assert [row.sum() for row in tensor.unbind()] == [24, 12]


@pytest.mark.parametrize("kind", ["plain", "jagged"])
def test_the_nested_downcast_is_checked(kind):
    with pytest.raises(TypeError, match=f"a {kind} tensor has no nested buffer"):
        rp.TensorPtr(tensor_of_kind(kind)).nested()


def test_pythons_own_vectors_and_sets_serve():
    owners = [Owner() for _ in range(3)]
    vector = collections.deque(owner.handle() for owner in owners)
    vector.insert(1, rp.TensorPtr(vector[-1]))
    assert vector.index(vector[-1]) == 1 and len(set(vector)) == 3
    assert [handle.use_count for handle in vector] == [1, 2, 1, 2]
    vector.pop()
    del vector[0]
    assert [owner.frees for owner in owners] == [1, 0, 0]
    # Equal values are not the same tensor.
    assert rp.TensorPtr(vector[0].tensor().clone()) not in set(vector)


def test_share_data_frees_the_old_bytes_and_keeps_the_shape():
    owner, source = Owner(), torch.arange(6.0)[2:].reshape(2, 2)
    tensor = owner.tensor()
    rp.TensorPtr(tensor).share_data(source)
    assert (owner.frees, tensor._version, tensor.tolist()) == (1, 1, [2, 3, 4, 5])
    assert tensor.data_ptr() == source.data_ptr()


@pytest.mark.parametrize(
    ("ours", "theirs", "cause"),
    [
        ("plain", "scalar", "not 6 and 1"),
        ("plain", "integer", "int64"),
        ("plain", "transposed", "not contiguous"),
        ("expanded", "plain", "not contiguous"),
        ("plain", "meta", "one device"),
        ("plain", "emptied", "does not fit"),
        ("plain", "sparse", "sparse"),
        ("plain", "wrapper", "plain tensors"),
        ("parameter", "plain", "require grad"),
    ],
)
def test_share_data_checks_first(ours, theirs, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        rp.TensorPtr(tensor_of_kind(ours)).share_data(tensor_of_kind(theirs))


def test_requires_grad_makes_a_leaf_that_backward_reaches():
    handle = Owner().handle()
    handle.set_requires_grad(True)
    tensor = handle.tensor()
    (tensor * 3).sum().backward()
    assert tensor.is_leaf and tensor.grad.tolist() == [3] * 4
    handle.set_requires_grad(False)
    assert not tensor.requires_grad


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [("integer", True, "not int64"), ("inference", True, "inference"), ("non-leaf", False, "leaf")],
)
def test_requires_grad_checks_first(kind, value, cause):
    with pytest.raises(ValueError, match=cause):
        rp.TensorPtr(tensor_of_kind(kind)).set_requires_grad(value)


@pytest.mark.parametrize(
    ("through", "expected"),
    [
        (lambda leaf: leaf, [5, 5, 5, 5]),
        (lambda leaf: leaf * 2, [10, 10, 10, 10]),
        (lambda leaf: torch.stack([leaf, leaf * 3]).unbind()[1], [15, 15, 15, 15]),
    ],
)
def test_backward_reaches_a_gradient_edge(through, expected):
    leaf, data = torch.ones(4, requires_grad=True), Owner().tensor()
    target = through(leaf)
    tensor = rp.TensorPtr(data).with_gradient_edge(target).tensor()
    edge = torch.autograd.graph.get_gradient_edge(target)
    assert tensor.grad_fn.next_functions == ((edge.node, edge.output_nr),)
    assert tensor.data_ptr() == data.data_ptr() and not data.requires_grad
    (tensor * 5).sum().backward()
    assert leaf.grad.tolist() == expected
    data.add_(1)
    assert tensor._version == 1


@pytest.mark.parametrize(
    ("data", "target", "cause"),
    [
        ("plain", "expanded", "does not require grad"),
        ("scalar", "parameter", r"gradient of \[2, 3\] of float32 on cpu, not \[\]"),
        ("meta", "parameter", "on meta"),
        ("integer", "parameter", "not int64"),
        ("inference", "parameter", "inference"),
    ],
)
def test_a_gradient_edge_checks_first(data, target, cause):
    with pytest.raises(ValueError, match=cause):
        rp.TensorPtr(tensor_of_kind(data)).with_gradient_edge(tensor_of_kind(target))


@pytest.mark.parametrize("draws", [0, 1, 623, 624, 625])
def test_the_same_numbers_follow_a_restored_state(draws):
    first, second = torch.Generator().manual_seed(7), torch.Generator()
    torch.randint(9, (draws,), generator=first)
    state = rp.GeneratorPtr(first).get_state()
    assert torch.equal(state, first.get_state())
    rp.GeneratorPtr(second).set_state(state.numpy().tobytes() if draws else state)
    assert torch.equal(torch.randn(700, generator=first), torch.randn(700, generator=second))


def test_a_generator_handle_keeps_it_alive():
    handle = rp.GeneratorPtr(torch.Generator().manual_seed(3))
    assert handle.device == torch.device("cpu")
    assert torch.equal(handle.get_state(), torch.Generator().manual_seed(3).get_state())


def test_a_bad_generator_state_changes_nothing():
    handle = rp.GeneratorPtr(torch.Generator())
    state = handle.get_state()
    with pytest.raises(ValueError, match=f"has {len(state)} bytes, not 7"):
        handle.set_state(state[:7])
    past_the_table = bytearray(state.numpy())
    struct.pack_into("iiQ", past_the_table, 8, 624, 1, 624)
    for corrupt in past_the_table, bytes(len(state)):
        with pytest.raises(ValueError, match="corrupt"):
            handle.set_state(corrupt)
    assert torch.equal(handle.get_state(), state)


@pytest.mark.skipif(not HAS_NAMES, reason="this torch has no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
def test_names_propagate_where_torch_has_them():
    tensor = torch.ones(2, 3)
    handle = rp.TensorPtr(tensor)
    handle.propagate_names_if_nonempty([])
    assert handle.names() == [None, None]
    for names, cause in [([], "0 names"), (["N", "N"], "duplicate"), (["1", "C"], "Invalid name")]:
        with pytest.raises((ValueError, RuntimeError), match=cause):
            handle.propagate_names(names, validate_names=True)
    handle.propagate_names_if_nonempty(["N", None], validate_names=True)
    handle.propagate_names(["N", None])
    assert tuple(handle.names()) == tensor.names == ("N", None)
    with pytest.raises(RuntimeError, match="Name mismatch"):
        handle.propagate_names(["C", None])

    unchecked = rp.TensorPtr(torch.ones(2, 3))
    unchecked.propagate_names(["N", "N"])
    assert unchecked.tensor().names == ("N", "N")


@pytest.mark.skipif(HAS_NAMES, reason="this torch has named tensors")
def test_names_are_a_clear_error_where_torch_has_none():
    handle = rp.TensorPtr(torch.ones(2))
    for call in handle.propagate_names, handle.propagate_names_if_nonempty:
        with pytest.raises(NotImplementedError, match="removed in 2.13"):
            call(["N"])
