"""`wrap` over buffers, numpy arrays and tensors."""

import array
import copy
import ctypes
import io
import itertools
import mmap
import pickle
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support import address_of, data_address

NUMPY_DTYPES = [
    "?",
    "i1",
    "i2",
    "i4",
    "i8",
    "u1",
    "u2",
    "u4",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "c16",
    "q",
]
BYTE_DTYPES = {dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)} - {
    torch.qint8,
    torch.quint8,
    torch.qint32,
    torch.quint4x2,
    torch.quint2x4,
}


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
@pytest.mark.parametrize("lend", [lambda array: array, memoryview])
def test_the_dtype_comes_from_the_source(dtype, lend):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    tensor = rp.wrap(lend(source))
    assert type(tensor) is torch.Tensor and tensor.data_ptr() == source.ctypes.data
    assert tensor.numpy().dtype == source.dtype and tensor.tolist() == source.tolist()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_ml_dtypes_arrays_keep_their_dtype(name):
    tensor = rp.wrap(np.array([1, -2, 0.5]).astype(getattr(ml_dtypes, name)))
    assert tensor.dtype == getattr(torch, name) and tensor.float().tolist() == [1, -2, 0.5]


@pytest.mark.parametrize("dtype", sorted(BYTE_DTYPES, key=str))
def test_bytes_can_be_taken_as_any_dtype(dtype):
    tensor = rp.wrap(mmap.mmap(-1, 32), dtype=dtype)
    assert (tensor.dtype, tensor.shape) == (dtype, (32 // dtype.itemsize,))
    assert rp.TensorPtr(tensor).dtype == dtype


@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, min_side=0), st.booleans())
def test_any_forward_view_is_shared_as_it_is(data, shape, as_buffer):
    base = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    steps = [slice(data.draw(st.integers(0, 2)), None, data.draw(st.integers(1, 3))) for _ in shape]
    view = base[(*steps, ...)].transpose(data.draw(st.permutations(range(len(shape)))))
    tensor = rp.wrap(memoryview(view) if as_buffer else view)
    assert tensor.shape == view.shape and tensor.tolist() == view.tolist()
    tensor.fill_(-1)
    assert (base == -1).sum() == view.size


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (array.array("h", [1, -2]), torch.tensor([1, -2], dtype=torch.int16)),
        ((ctypes.c_double * 2 * 1)((1, 2)), torch.tensor([[1, 2]], dtype=torch.float64)),
        (ctypes.c_int32(7), torch.tensor(7, dtype=torch.int32)),
        (np.float32(2), torch.tensor(2.0)),
        (np.array(2.0, np.float32), torch.tensor(2.0)),
        (b"", torch.empty(0, dtype=torch.uint8)),
        (bytearray(), torch.empty(0, dtype=torch.uint8)),
        (np.empty((2, 0, 3), np.float32), torch.empty(2, 0, 3)),
        (np.ones((1, 2), np.float32)[::-1], torch.ones(1, 2)),
        (np.broadcast_to(np.float32(1), (2, 2)), torch.ones(2, 2)),
        (io.BytesIO(b"\1").getbuffer(), torch.ones(1, dtype=torch.uint8)),
    ],
)
def test_unusual_sources_are_ordinary(source, expected):
    torch.testing.assert_close(rp.wrap(source), expected)


@pytest.mark.parametrize(
    ("source", "arguments", "shape"),
    [
        (bytearray(24), {"dtype": torch.float32}, (6,)),
        (bytearray(24), {"dtype": torch.float32, "offset": 8}, (4,)),
        (bytearray(24), {"dtype": torch.float32, "shape": (-1, 2)}, (3, 2)),
        (bytearray(25), {"dtype": torch.float32, "shape": [2], "offset": 4}, (2,)),
        (bytearray(24), {"dtype": torch.float32, "shape": ()}, ()),
        (bytearray(24), {"offset": 24}, (0,)),
        (b"", {"dtype": torch.float64, "shape": (0, 5)}, (0, 5)),
        (np.zeros((2, 4), np.float32), {"dtype": torch.int64}, (2, 2)),
        (np.zeros((2, 4), np.float32).T, {"dtype": torch.int32}, (4, 2)),
        (np.zeros((2, 4), np.float32), {"shape": 8}, (8,)),
        (np.zeros(3, "M8[s]"), {"dtype": torch.int64}, (3,)),
        (np.zeros(3, [("Os", "f4"), ("y", "f4")]).data, {"dtype": torch.float32}, (6,)),
    ],
)
def test_the_caller_may_override_the_description(source, arguments, shape):
    tensor = rp.wrap(source, **arguments)
    assert tensor.shape == shape and tensor.dtype == arguments.get("dtype", tensor.dtype)


def test_the_offset_is_in_bytes():
    source = bytearray(16)
    assert rp.wrap(source, dtype=torch.int32, offset=4).data_ptr() == address_of(source) + 4


F32 = {"dtype": torch.float32}


@pytest.mark.parametrize(
    ("source", "arguments", "error", "cause"),
    [
        (bytearray(14), {**F32, "offset": 6}, ValueError, "offset 6 is not aligned for float32"),
        (memoryview(bytearray(9))[1:], F32, ValueError, "address .* is not aligned"),
        (np.zeros(5).view("u1")[8:].view("c16"), {}, ValueError, "multiple of 16"),
        (bytearray(8), {"offset": 9}, ValueError, "past the end of 8 bytes"),
        (bytearray(8), {"offset": -1}, ValueError, "offset must not be negative"),
        (bytearray(8), {"offset": 2**70}, ValueError, "overflows"),
        (bytearray(7), F32, ValueError, "7 bytes are not a whole number"),
        (bytearray(8), {**F32, "shape": 3}, ValueError, "needs 12 bytes and there are 8"),
        (bytearray(8), {"shape": (3, -1)}, ValueError, "does not fit 8 bytes"),
        (bytearray(8), {"shape": (0, -1)}, ValueError, "does not fit"),
        (bytearray(8), {"shape": (-1, -1)}, ValueError, "other than one -1"),
        (bytearray(8), {"shape": -2}, ValueError, "negative"),
        (bytearray(8), {"shape": (2**32, 2**32)}, ValueError, "overflows"),
        (bytearray(8), {"shape": (0, 2**62, 2**62)}, ValueError, "overflows"),
        (bytearray(8), {"shape": [1] * 70}, ValueError, "64 dimensions, not 70"),
        (bytearray(8), {"shape": itertools.repeat(1)}, ValueError, "64 dimensions"),
        (bytearray(8), {"shape": (1.5,)}, TypeError, "float"),
        (bytearray(8), {"dtype": np.float32}, TypeError, "torch.dtype"),
        (bytearray(8), {"dtype": torch.qint8}, TypeError, "quantizer"),
        (bytes(8), {"writable": True}, BufferError, "bytes is read-only"),
        (np.zeros(4)[::-1], {}, ValueError, "negative"),
        (memoryview(bytearray(4))[::-1], {"offset": 1}, ValueError, "negative"),
        (np.zeros(4)[::2], F32, ValueError, "not contiguous"),
        (np.zeros(2, "f4,u1")["f0"], {}, ValueError, "not multiples of the size"),
        (np.zeros(2, ">f4"), {}, ValueError, "byte order"),
        (np.zeros(2, ">f4"), F32, ValueError, "byte order"),
        (np.zeros(2, ">f4").data, {}, ValueError, "byte order"),
        (np.zeros(2, object), {"dtype": torch.int64}, TypeError, "Python objects"),
        (np.zeros(2, "O,f8"), {"dtype": torch.int64}, TypeError, "Python objects"),
        (np.zeros(2, object).data, {"dtype": torch.int64}, TypeError, "Python objects"),
        (np.array(["a"]), {}, TypeError, "strings"),
        (np.array([b"ab"]).data, {}, TypeError, "strings"),
        (np.zeros(2, np.longdouble), {}, TypeError, "no dtype for dtype float128"),
        (np.zeros(2, "M8[s]"), {}, TypeError, "no dtype for dtype datetime64"),
        ("text", {}, TypeError, "expected a buffer.* not str"),
        ([1.0], {}, TypeError, "not list"),
    ],
)
def test_bad_input_names_its_cause_and_holds_nothing(source, arguments, error, cause):
    references = sys.getrefcount(source)
    with pytest.raises(error, match=cause):
        rp.wrap(source, **arguments)
    assert sys.getrefcount(source) == references


NUMBERS = np.arange(24.0, dtype=np.float32).reshape(2, 3, 4)


def misaligned(array):
    return np.frombuffer(b" " + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "source",
    [
        NUMBERS[::-1, :, ::-2],
        NUMBERS[:, ::-1],
        NUMBERS.astype(">f4").T,
        NUMBERS.astype(">c8")[::-1],
        NUMBERS.astype(">i2").data,
        misaligned(NUMBERS),
        misaligned(NUMBERS).T,
        np.array([(1, 0), (2, 0)], "f4,u1")["f0"],
        memoryview(bytearray(b"abc"))[::-1],
    ],
)
def test_what_cannot_be_shared_is_copied_when_that_is_allowed(source):
    with pytest.raises(ValueError, match="copy=None"):
        rp.wrap(source)
    with pytest.raises((ValueError, BufferError)):
        rp.wrap(source, copy=None, writable=True)
    for choice in [None, True]:
        tensor = rp.wrap(source, copy=choice)
        assert tensor.tolist() == np.asarray(source).tolist() != tensor.zero_().tolist()


def test_only_what_is_asked_for_is_copied():
    data = bytearray(b"   " + NUMBERS.tobytes())
    tensor = rp.wrap(data, dtype=torch.float32, shape=(2, 2), offset=7, copy=None)
    assert tensor.tolist() == [[1, 2], [3, 4]] and tensor.untyped_storage().nbytes() == 16
    data.clear()
    flipped = rp.wrap(NUMBERS[:, ::-1], dtype=torch.int16, shape=13, offset=10, copy=None)
    assert flipped.tolist() == NUMBERS[:, ::-1].copy().view("i2").ravel()[5:18].tolist()
    with pytest.raises(ValueError, match="byte order"):
        rp.wrap(NUMBERS.astype(">f4"), dtype=torch.uint8, copy=None)
    with pytest.raises(ValueError, match="cannot be cut up"):
        rp.wrap(np.ones(1, ">f4,>f4").data, dtype=torch.float32, copy=None)
    with pytest.raises(ValueError, match="needs 400 bytes"):
        rp.wrap(NUMBERS[::-1], shape=100, copy=None)


def test_copy_none_shares_what_it_can_and_copy_true_nothing():
    for source in [np.ones(3), NUMBERS.T, NUMBERS[1:, ::2], torch.ones(2).numpy()]:
        assert rp.wrap(source, copy=None).data_ptr() == source.ctypes.data
        own = rp.wrap(source, copy=True)
        assert own.data_ptr() != source.ctypes.data and own.tolist() == source.tolist()
    assert rp.wrap(np.zeros((0, 2))[::-1], copy=True).shape == (0, 2)
    with pytest.raises(ValueError, match="contradict"):
        rp.wrap(NUMBERS, copy=True, writable=True)
    with pytest.raises(TypeError, match="strings"):
        rp.wrap(np.array(["a"], ">U1"), copy=None)


def test_the_source_lives_exactly_as_long_as_the_storage():
    source = np.ones(4)
    alive = weakref.ref(source)
    view = rp.wrap(source)[1:]
    del source
    assert alive() is not None
    del view
    assert alive() is None


def test_growing_a_bytearray_under_a_tensor_is_refused():
    source = bytearray(8)
    view = rp.wrap(source)[2:]
    with pytest.raises(BufferError):
        source.extend(bytes(1 << 20))
    del view
    source.extend(bytes(1 << 20))


def test_resizing_an_array_under_a_tensor_is_refused():
    source = np.zeros(8)
    tensor = rp.wrap(source)
    with pytest.raises(ValueError, match="resize"):
        source.resize(1 << 20)
    assert tensor.sum() == 0


def over(pages):
    return np.ndarray(16, np.uint8, pages)


@pytest.mark.parametrize(
    "lend",
    [
        lambda pages: pages,
        over,
        lambda pages: over(pages)[2:].reshape(2, 7),
        lambda pages: memoryview(over(pages)),
        lambda pages: pickle.PickleBuffer(over(pages)),
        lambda pages: over(pages).view([("row", "u1", 8)])[0]["row"],
        lambda pages: np.frombuffer(memoryview(over(pages)), np.uint8),
        lambda pages: np.lib.stride_tricks.sliding_window_view(over(pages), 2),
    ],
)
def test_closing_a_map_under_a_tensor_is_refused(lend):
    pages = mmap.mmap(-1, 16)
    tensor = rp.wrap(lend(pages))
    with pytest.raises(BufferError):
        pages.close()
    assert tensor.sum() == 0
    del tensor
    pages.close()


def test_closing_the_map_of_a_numpy_memmap_is_refused(tmp_path):
    source = np.memmap(tmp_path / "file", np.float32, "w+", shape=8)
    tensor = rp.wrap(source[2:]).fill_(3)
    with pytest.raises(BufferError):
        source._mmap.close()
    source.flush()
    assert np.fromfile(tmp_path / "file", np.float32)[1:3].tolist() == [0, tensor[0]]


def test_an_array_whose_base_has_already_gone_is_refused():
    pages = mmap.mmap(-1, 16)
    dangling = over(pages)
    pages.close()
    with pytest.raises(ValueError, match="closed"):
        rp.wrap(dangling)
    tensor = torch.ones(4)
    dangling = tensor.numpy()
    tensor.share_memory_()
    with pytest.raises(BufferError, match="resized or moved"):
        rp.wrap(dangling)


@pytest.mark.parametrize("lend", [lambda tensor: tensor, torch.Tensor.numpy, rp.to_numpy])
def test_memory_from_a_tensor_outlives_that_tensor_moving(lend):
    origin = torch.arange(1 << 18)
    tensor = rp.wrap(lend(origin[1::2]))
    assert data_address(tensor) == origin[1:].data_ptr()
    origin.share_memory_().zero_()
    assert tensor[-1] == (1 << 18) - 1


def test_a_long_chain_of_owners_is_freed_without_overflowing_the_stack():
    source = bytearray(4)
    tensor = rp.wrap(source)
    for _ in range(30_000):
        tensor = rp.wrap(rp.to_numpy(tensor))
    del tensor
    rp.flush()
    source.clear()


@pytest.fixture(params=[bytearray, bytes])
def wrapped(request):
    source = request.param(torch.arange(6.0).numpy())
    return lambda: rp.wrap(source, dtype=torch.float32, shape=(2, 3))


def test_it_trains_as_a_parameter(wrapped):
    parameter = torch.nn.Parameter(wrapped())
    parameter.square().sum().backward()
    torch.optim.SGD([parameter], lr=0.25).step()
    assert parameter.flatten().tolist() == [0, 0.5, 1, 1.5, 2, 2.5]


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "trip",
    [
        saved_and_loaded,
        copy.deepcopy,
        lambda tensor: pickle.loads(pickle.dumps(tensor)),
        torch.Tensor.share_memory_,
        torch.from_dlpack,
    ],
)
def test_it_survives_what_any_tensor_does(wrapped, trip):
    assert trip(wrapped().T[1:]).tolist() == [[1, 4], [2, 5]]


@pytest.mark.not_under_memcheck
def test_it_goes_through_a_compiled_function(wrapped):
    @torch.compile(fullgraph=True)
    def double_in_place(tensor):
        return tensor.mul_(2).sum()

    tensor = wrapped()
    assert double_in_place(tensor) == 30 == tensor.sum()
    torch.compiler.reset()


@pytest.mark.parametrize("copy", [False, None, True])
def test_items_that_are_wider_than_their_format_need_a_dtype(copy):
    class Number(ctypes.Union):
        _fields_ = (("real", ctypes.c_float), ("short", ctypes.c_short))

    numbers = (Number * 2)(Number(real=1.5))
    with pytest.raises(TypeError, match="items of 4 bytes.*dtype="):
        rp.wrap(numbers, copy=copy)
    assert rp.wrap(numbers, dtype=torch.float32, copy=copy).tolist() == [1.5, 0]


@given(st.data(), st.sampled_from(["u1", "i2", "f4", "f8", "c16"]))
def test_a_copy_has_numpys_bytes_whatever_the_strides_and_the_part(data, dtype):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 9, 70]), min_size=1, max_size=3))
    shape[0] *= data.draw(st.sampled_from([1, 9]))
    source = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    source = source[
        tuple(slice(None, None, data.draw(st.sampled_from([1, -1, 2, -3]))) for _ in shape)
    ]
    source = source.transpose(data.draw(st.permutations(range(len(shape)))))
    assert np.array_equal(rp.wrap(source, copy=True).numpy(), source)
    start = data.draw(st.integers(0, source.nbytes))
    size = data.draw(st.integers(0, source.nbytes - start))
    part = rp.wrap(source, dtype=torch.uint8, offset=start, shape=size, copy=True)
    assert part.numpy().tobytes() == source.tobytes()[start : start + size]
