"""`wrap` over masked arrays, numpy's own protocols, and objects of which one protocol fails."""

import copy
import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import rtorchptr as rp
import torch
from numpy.ma import mrecords
from support import data_address


def speaking(**methods):
    return type("Producer", (), methods)()


def interface(array):
    return {"__array_interface__": property(lambda _: array.__array_interface__)}


def method(array):
    return {"__array__": lambda _, dtype=None, copy=None: array}


def old_method(array):
    return {"__array__": lambda _: array}


def old_dlpack(array):
    return {"__dlpack__": lambda _, stream=None: array.__dlpack__()}


def raising(error):
    def fail(*arguments, **options):
        # From Python 3.12 the one that is kept would hold its traceback, and so the tensor.
        raise copy.copy(error)

    return fail


def frozen(array):
    view = array.view()
    view.flags.writeable = False
    return view


MASKED = np.ma.array([1.0, 99.0], mask=[False, True])


@pytest.mark.parametrize(
    "source",
    [
        MASKED,
        MASKED.copy(),
        MASKED[::-1],
        MASKED.astype(">f8"),
        MASKED.view(type("Subclass", (np.ma.MaskedArray,), {})),
        np.ma.masked,
        np.ma.array(np.zeros(2, "f4,f4"), mask=[(0, 0), (0, 1)]),
        np.ma.array(np.zeros(1, "f4,f4"), mask=[(0, 1)])[0],
        mrecords.fromarrays([MASKED]),
        speaking(**method(MASKED)),
        speaking(**old_method(MASKED)),
        speaking(__array_interface__={**MASKED.data.__array_interface__, "mask": ~MASKED.mask}),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_mask_is_never_dropped(source):
    for options in [{}, {"copy": None}, {"copy": True}, {"dtype": torch.uint8}]:
        with pytest.raises(ValueError, match="mask"):
            rp.wrap(source, **options)
    with pytest.raises(ValueError, match="mask"):
        rp.DataPtr(source)


def test_an_array_with_nothing_masked_is_shared():
    for source in [np.ma.array([1.0]), np.ma.array([1.0], mask=[False]), MASKED[:1], MASKED.data]:
        assert data_address(rp.wrap(source, writable=True)) == source.ctypes.data
    records = np.rec.fromarrays([np.ones(2, "i1")], names="mask")
    assert rp.wrap(records, dtype=torch.int8).tolist() == [1, 1]


@pytest.mark.parametrize("protocol", [interface, method, old_method])
def test_an_object_shares_its_array_and_its_flag(protocol):
    array = np.arange(12.0).reshape(3, 4)[1:, ::2]
    tensor = rp.wrap(speaking(**protocol(array)), writable=True).neg_()
    assert tensor.tolist() == array.tolist() == [[-4, -6], [-8, -10]]
    assert rp.wrap(speaking(**protocol(frozen(array)))).zero_().sum() == 0 != array.sum()
    assert rp.wrap(speaking(**protocol(array)), copy=True).zero_().sum() == 0 != array.sum()
    assert rp.wrap(speaking(**protocol(np.ones((0, 2))))).shape == (0, 2)


@pytest.mark.parametrize("protocol", [interface, method])
def test_an_object_in_the_other_byte_order_needs_a_copy(protocol):
    source = speaking(**protocol(np.array([1, 2], ">u2")))
    with pytest.raises(ValueError, match="byte order"):
        rp.wrap(source)
    assert rp.wrap(source, copy=None).tolist() == [1, 2]


def test_an_object_with_an_interface_lives_as_long_as_the_storage():
    source = speaking(**interface(np.ones(3)))
    alive, tensor = weakref.ref(source), rp.wrap(source)
    del source
    assert alive() is not None
    del tensor
    assert alive() is None


def test_the_buffer_that_an_interface_names_is_checked_and_kept():
    data = bytearray(range(6))
    described = {"version": 3, "typestr": "|u1", "data": data, "offset": 2}
    with pytest.raises((BufferError, ValueError)):
        rp.wrap(speaking(__array_interface__={**described, "shape": (3, 2)}))
    tensor = rp.wrap(speaking(__array_interface__={**described, "shape": (2, 2)}))
    with pytest.raises(BufferError):
        data.clear()
    assert tensor.tolist() == [[2, 3], [4, 5]]


def copies_only(_, dtype=None, copy=None):
    if copy is False:
        raise ValueError("unable to avoid a copy")
    return np.ones(2, "u1")


def fresh_interface(_):
    return {"version": 3, "typestr": "|u1", "shape": (2,), "data": bytearray(b"\1\1")}


@pytest.mark.parametrize(
    "source",
    [
        speaking(__array__=copies_only),
        speaking(__array__=lambda _, dtype=None, copy=None: np.ones(2, "u1")),
        speaking(__array__=lambda _: np.ones(4, "u1")[2:]),
        speaking(__array_interface__=property(fresh_interface)),
    ],
)
def test_an_object_that_gives_a_copy_is_taken_only_if_that_is_allowed(source):
    for refused in [rp.wrap, rp.DataPtr, lambda it: rp.wrap(it, copy=None, writable=True)]:
        with pytest.raises(ValueError, match="only as a copy.*copy=None"):
            refused(source)
    assert rp.wrap(source, copy=None).tolist() == rp.wrap(source, copy=True).tolist() == [1, 1]


def test_a_numpy_scalar_is_one_read_only_element():
    assert rp.wrap(ml_dtypes.bfloat16(1.5)).dtype == torch.bfloat16
    assert rp.wrap(np.datetime64(5, "s"), dtype=torch.int64).tolist() == 5
    with pytest.raises(TypeError, match="no dtype for dtype datetime64"):
        rp.wrap(np.datetime64(5, "s"))
    with pytest.raises(BufferError, match="read-only"):
        rp.wrap(np.float32(1), writable=True)


@pytest.mark.parametrize("broken", ["__arrow_c_array__", "__arrow_c_stream__", "__dlpack__"])
@pytest.mark.parametrize("protocol", [interface, method])
def test_when_one_protocol_fails_the_next_is_tried(broken, protocol):
    array = np.ones(3)
    source = speaking(**{broken: raising(BufferError("no"))}, **protocol(frozen(array)))
    tensor = rp.wrap(source)
    assert data_address(tensor) == array.ctypes.data
    assert tensor.zero_().sum() == 0 and array.sum() == 3


@pytest.mark.parametrize(
    "other",
    [
        lambda array: interface(frozen(array)),
        lambda array: method(frozen(array)),
        lambda array: {"__arrow_c_array__": raising(TypeError())},
    ],
)
def test_a_capsule_without_flags_is_read_only_if_another_protocol_says_so(other):
    array = np.ones(3)
    assert rp.wrap(speaking(**old_dlpack(array), **other(array))).zero_().sum() == 0 != array.sum()
    assert rp.wrap(speaking(**old_dlpack(array), **method(array))).zero_().sum() == 0 == array.sum()


def test_an_interface_gives_the_shape_that_arrow_lacks_but_does_not_hide_its_nulls():
    def source(values):
        export = staticmethod(pa.array(values).__arrow_c_array__)
        return speaking(__arrow_c_array__=export, **interface(np.ones((1, 2))))

    assert rp.wrap(source([1.0, 1.0])).shape == (1, 2)
    with pytest.raises(ValueError, match="nulls"):
        rp.wrap(source([1.0, None]))


NO_EXPORT = {"__dlpack__": raising(BufferError("not today"))}


@pytest.mark.parametrize(
    ("methods", "error", "cause"),
    [
        ({**NO_EXPORT, **method(np.array(["a"]))}, TypeError, "strings"),
        ({**NO_EXPORT, "__array__": raising(OSError("later"))}, BufferError, "not today"),
        ({"__array__": raising(ValueError("the file is closed"))}, ValueError, "file is closed"),
        (method([1.0]), TypeError, "gave a list"),
        ({"__array_interface__": 5}, TypeError, "dict"),
        ({"__array_interface__": {"shape": (1,), "typestr": "<f4"}}, TypeError, "bytes-like"),
        ({"__dlpack__": raising(KeyboardInterrupt), **method(np.ones(1))}, KeyboardInterrupt, None),
    ],
)
@pytest.mark.parametrize("copy", [False, None])
def test_when_all_fail_the_error_names_the_cause(methods, error, cause, copy):
    with pytest.raises(error, match=cause):
        rp.wrap(speaking(**methods), copy=copy)


def test_a_refused_object_is_not_kept():
    source = speaking(**interface(np.array(["a"])), __array__=copies_only)
    references = sys.getrefcount(source)
    with pytest.raises(TypeError, match="strings"):
        rp.wrap(source)
    gc.collect()
    assert sys.getrefcount(source) == references


def test_a_guard_takes_what_wrap_takes_without_a_copy(ext):
    values = np.ones(2, np.float32)
    ext.axpy(2, speaking(**interface(frozen(values.copy()))), speaking(**method(values)))
    assert values.tolist() == [3, 3]
    for refused, cause in [(MASKED, "masked"), (speaking(__array__=copies_only), "as a copy")]:
        for guard in [ext.read, ext.write]:
            with pytest.raises(ValueError, match=cause):
                guard(refused)


@pytest.mark.parametrize("protocol", ["__dlpack__", "__array_interface__", "__array__"])
def test_a_typed_protocol_comes_before_a_flat_buffer_of_bytes(protocol):
    class Plane(bytearray):
        """Two rows of three pixels, each padded to four."""

    def pixels(self):
        return np.frombuffer(self, np.uint8).reshape(2, 4)[:, :3]

    ways = {
        "__dlpack__": lambda self, **options: pixels(self).__dlpack__(**options),
        "__array_interface__": property(lambda self: pixels(self).__array_interface__),
        "__array__": lambda self, **_: pixels(self),
    }
    setattr(Plane, protocol, ways[protocol])
    plane = Plane(range(8))
    tensor = rp.wrap(plane, writable=True)
    assert tensor.tolist() == [[0, 1, 2], [4, 5, 6]]
    assert rp.wrap(memoryview(plane)).shape == (8,)
    with pytest.raises(BufferError):
        plane.clear()


def test_flat_bytes_do_not_stand_in_for_values_that_need_a_copy():
    class Packed(bytes):
        def __array__(self, dtype=None, copy=None):
            return np.unpackbits(np.frombuffer(self, np.uint8))

    with pytest.raises(ValueError, match="only as a copy"):
        rp.wrap(Packed(b"\1"))
    assert rp.wrap(Packed(b"\1"), copy=None).tolist() == [0] * 7 + [1]
