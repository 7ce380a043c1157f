"""torch's operators, called from Rust."""

import pytest
import rtorchptr as rp
import torch
from support import KINDS, emptied, isolated, tensor_of_kind
from torch.utils._python_dispatch import TorchDispatchMode


def test_defaults_keywords_and_overloads_are_as_in_python(ext):
    x, add, total = (
        torch.arange(4.0).reshape(2, 2),
        ext.Operator("aten::add"),
        ext.Operator("aten::sum"),
    )
    assert torch.equal(add(x, x), x + x) and torch.equal(add(x, 1.5, alpha=2), x + 3)
    assert torch.equal(ext.Operator("aten::add.Tensor")(x, 1), x + 1)
    assert total(x).item() == 6 and total(x, 0, keepdim=True).tolist() == [[2, 4]]
    assert total(x, dtype=torch.float64).dtype == torch.float64
    assert [it.tolist() for it in ext.Operator("aten::max")(x, dim=1)] == [[1, 3], [1, 1]]
    assert ext.Operator("aten::zeros")([2], dtype=torch.int8, device=torch.device("meta")).is_meta
    assert ext.Operator("aten::div")(x, 2, rounding_mode="floor").tolist() == [[0, 0], [1, 1]]


def test_out_is_written_and_resized(ext):
    x, out = torch.ones(3), torch.empty(0)
    assert ext.Operator("aten::add")(x, x, out=out) is out and out.tolist() == [2, 2, 2]
    assert ext.Operator("aten::mul_")(out, out).tolist() == [4, 4, 4]


def test_autograd_records_under_the_threads_mode(ext):
    x, matmul = torch.eye(2, requires_grad=True), ext.Operator("aten::matmul")
    matmul(x, x).sum().backward()
    assert x.grad.tolist() == [[2, 2], [2, 2]]
    with torch.no_grad():
        assert not matmul(x, x).requires_grad


def test_any_thread_can_call(ext):
    assert ext.Operator("aten::sum").on_threads(torch.ones(5, requires_grad=True), 4, 200) == 4000


def test_a_call_respects_guards(ext):
    x, y, add = torch.ones(4), torch.ones(2), ext.Operator("aten::add")
    with ext.read(x[:2]):
        assert add(x, x).sum() == 8 and ext.Operator("aten::add_")(x[2:], y).sum() == 4
        for write in (
            lambda: add(x, x, out=x[:0]),
            lambda: add(x, x, out=x[3:]),
            lambda: ext.Operator("aten::_foreach_zero_")([y, x]),
        ):
            with pytest.raises(BufferError):
                write()
    with ext.write(x), pytest.raises(BufferError):
        ext.Operator("aten::cat")([y, x])
    assert x.tolist() == [1, 1, 2, 2] and y.sum() == 2


def test_statistics_that_the_schema_does_not_call_mutated_are_borrowed_for_writing(ext):
    norm, mean = ext.Operator("aten::batch_norm"), torch.zeros(2)
    arguments = torch.rand(3, 2), None, None, mean, torch.ones(2)
    with ext.read(mean):
        norm(*arguments, False, 0.1, 1e-5, False)
        with pytest.raises(BufferError):
            norm(*arguments, True, 0.1, 1e-5, False)


def test_guards_are_refused_while_an_operator_runs(ext):
    class Meddle(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            with pytest.raises(BufferError):
                ext.write(args[0])
            with pytest.raises(BufferError):
                rp.TensorPtr(args[0]).share_data(torch.ones(1))
            return func(*args) + 1

    x = torch.ones(1)
    with Meddle():
        result = ext.Operator("aten::neg")(x)
    assert result.item() == 0


@pytest.mark.parametrize(
    ("arguments", "keywords", "reason"),
    [
        ((), {}, "`self` is missing"),
        (("one", 0), {}, "`self` takes Tensor, not a string"),
        ((torch.ones(1), 0.5), {}, "`dim` takes int, not a float"),
        ((torch.ones(1), 0, 0), {}, "it takes 2 positional arguments at most"),
        ((torch.ones(1), 0), {"dim": 0}, "`dim` is given twice"),
        ((torch.ones(1), 0), {"axis": 0}, "`axis` is none of its arguments"),
    ],
)
def test_a_wrong_argument_is_an_error_that_quotes_the_schema(ext, arguments, keywords, reason):
    with pytest.raises(TypeError) as raised:
        ext.Operator("aten::cumsum.default")(*arguments, **keywords)
    assert f"{torch.ops.aten.cumsum.default._schema}: {reason}" in str(raised.value)


@pytest.mark.parametrize("name", ["aten::nothing", "aten::add.Nothing", "add", "", "::", "a\0b"])
def test_an_unknown_name_is_an_error(ext, name):
    with pytest.raises(ValueError, match="no operator"):
        ext.Operator(name)


def test_torchs_own_error_comes_through(ext):
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        ext.Operator("aten::mm")(torch.ones(2, 3), torch.ones(2, 3))


@pytest.mark.parametrize(
    "name", ["_reshape_alias", "empty", "resize_", "set_", "t_", "_unsafe_view", "indices", "range"]
)
def test_an_operator_that_could_break_memory_safety_needs_unsafe(ext, name):
    with pytest.raises(ValueError, match=f"aten::{name} .* call_unchecked"):
        ext.Operator(f"aten::{name}")(torch.ones(1))


def test_the_overload_that_is_chosen_must_be_allowed(ext):
    lstm, x = torch.nn.LSTM(2, 3, 2, bidirectional=True, proj_size=1), torch.rand(4, 1, 2)
    state, rest = [torch.zeros(4, 1, 1), torch.zeros(4, 1, 3)], (True, 2, 0.0, False, True)
    call, weights = ext.Operator("aten::lstm"), lstm._flat_weights
    assert call(x, state, weights, *rest, False)[0].equal(lstm(x)[0])
    with pytest.raises(ValueError, match="call_unchecked"):
        call(x[:, 0], torch.ones(4).long(), state, weights, *rest)
    with pytest.raises(ValueError, match="do not have the shapes"):
        call(x, state[::-1], weights, *rest, False)


def test_a_new_operator_of_atens_is_refused_until_it_has_been_tried(ext):
    with torch.library._scoped_library("aten", "FRAGMENT") as library:
        library.define("novel(Tensor x) -> Tensor")
        with pytest.raises(ValueError, match="call_unchecked"):
            ext.Operator("aten::novel")(torch.ones(1))


def test_what_python_checks_for_an_operator_is_checked_for_it(ext):
    bag, weight, indices = ext.Operator("aten::embedding_bag"), torch.ones(3, 2), torch.arange(3)
    assert bag(weight, indices, torch.tensor([0, 1]))[0].tolist() == [[1, 1], [2, 2]]
    for offsets in [[0, 1]], [0, 2, 1], [0, 4], [1], []:
        with pytest.raises(ValueError, match="embedding_bag"):
            bag(weight, indices, torch.tensor(offsets, dtype=torch.long))


@isolated
def test_arguments_that_would_crash_an_everyday_operator_are_refused(ext):
    def call(name, *arguments, **keywords):
        return ext.Operator(f"aten::{name}")(*arguments, **keywords)

    least, ones = torch.tensor([-(2**63), 7]), torch.ones(2, 3, 4, 8)
    assert call("div", least, torch.tensor([2, -1]), rounding_mode="trunc").tolist()[1] == -7
    bag = torch.ones(3, 2), torch.arange(3), torch.tensor([0])
    for name, arguments, keywords, message in [
        ("div", (least, -1), {"rounding_mode": "trunc"}, "does not fit"),
        (
            "div_",
            (torch.tensor([-(2**31)]).int(), torch.tensor(-1)),
            {"rounding_mode": "trunc"},
            "fit",
        ),
        ("arange", (0, 3, 0.5), {"dtype": torch.int64}, "step of 0.5"),
        ("reflection_pad3d", (ones, []), {}, "six sizes"),
        ("repeat_interleave", (ones[0, 0], torch.tensor(2**62)), {}, "copies"),
        ("scaled_dot_product_attention", (ones, ones[:, :, :2], ones), {}, "for each key"),
        ("embedding_bag", bag, {"include_last_offset": True}, "last offset"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(name, *arguments, **keywords)


def test_a_tensor_that_does_not_fit_its_storage_never_reaches_a_kernel(ext):
    with pytest.raises(ValueError, match="does not fit"):
        ext.Operator("aten::sum")(emptied())


@isolated
def test_no_kind_of_tensor_crashes_a_call(ext):
    done = set()
    for kind in KINDS:
        for name in ("aten::clone", "aten::zero_"):
            try:
                ext.Operator(name)(tensor_of_kind(kind))
                done.add(kind)
            except (RuntimeError, ValueError):
                pass
    assert set(KINDS) - done == {"wrapper", "shrunk", "emptied", "batched"}


def test_read_only_memory_is_copied_before_it_is_written(ext):
    data = bytes(4)
    assert ext.Operator("aten::add_")(rp.wrap(data), 1).tolist() == [1] * 4 and data == bytes(
        [0] * 4
    )


def test_an_operator_from_python_can_be_called_until_it_is_deleted(ext):
    with torch.library._scoped_library("fleeting", "DEF") as library:
        library.define("twice(Tensor x, int by=2) -> Tensor")
        library.impl("twice", lambda x, by=2: x * by, "CPU")
        twice = ext.Operator("fleeting::twice")
        assert twice(torch.ones(1)).item() == 2
    with pytest.raises(TypeError, match="deleted"):
        twice(torch.ones(1))
