"""`wrap` over the objects of JAX, Pillow, pandas and polars.

JAX and polars start threads, and other tests fork, so each library has a process of its own.
"""

import gc
import os
import sys
import warnings

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import data_address, isolated


def check_read_only(source, expected, address=None):
    """The tensor has the `expected` values, and no write to it reaches `source`."""
    tensor = rp.wrap(source)
    torch.testing.assert_close(tensor, torch.tensor(np.array(expected)), equal_nan=True)
    assert address in (None, data_address(tensor))
    tensor.zero_()
    np.testing.assert_equal(rp.to_numpy(rp.wrap(source)), np.asarray(expected))
    with pytest.raises(BufferError, match="read-only"):
        rp.wrap(source, writable=True)


def check_needs_copy(source, expected, cause="copy=None"):
    with pytest.raises((TypeError, ValueError), match=cause):
        rp.wrap(source)
    for copy in [None, True, None]:
        tensor = rp.wrap(source, copy=copy)
        assert tensor.tolist() == expected
        tensor.zero_()


def check_refused(source, error, cause):
    for copy in [False, None, True]:
        with pytest.raises(error, match=cause):
            rp.wrap(source, copy=copy)


@isolated
def test_jax():
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import jax.numpy as jnp

    names = "bool int8 uint8 int16 uint16 int32 uint32 float16 float32 complex64 bfloat16"
    float8 = "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"
    for name in [*names.split(), *(f"float8_{kind}" for kind in float8.split())]:
        values = np.array([[1, 2, 4], [8, 16, 32]]).astype(getattr(jnp, name))
        array = jax.device_put(values.copy())
        tensor = rp.wrap(array)
        assert (tensor.dtype, tensor.shape) == (getattr(torch, name), (2, 3))
        assert data_address(tensor) == array.unsafe_buffer_pointer()
        assert tensor.to(torch.complex64).tolist() == values.astype("c8").tolist()
        tensor.view(torch.uint8).zero_()
        assert np.asarray(array).tobytes() == values.tobytes()
        with pytest.raises(BufferError, match="read-only"):
            rp.wrap(array, writable=True)

    for name in ["float8_e3m4", "float4_e2m1fn"]:
        array = jax.device_put(np.ones(2, getattr(jnp, name)))
        check_refused(array, TypeError, f"no dtype for dtype {name}")
        assert rp.wrap(array, dtype=torch.uint8).shape == (2,)

    # The product is still being computed when it is wrapped, and is deleted under the tensor.
    ones = jax.device_put(np.ones((512, 512), jnp.bfloat16))
    product = ones @ ones
    tensor = rp.wrap(product)
    product.delete()
    assert (tensor == 512).all()
    check_refused(product, (RuntimeError, ValueError), "deleted")


@isolated
def test_pillow():
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 3), np.uint8)
    colour = Image.fromarray(pixels)
    modes = ["L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "I", "F"]
    deep = np.arange(15, dtype=np.uint16).reshape(3, 5) * 4000
    images = [*map(colour.convert, modes), Image.fromarray(deep), Image.new("RGB", (0, 4))]
    for image in images:
        check_read_only(image, np.asarray(image))
    assert rp.wrap(colour).tolist() == pixels.tolist()
    assert rp.wrap(Image.fromarray(deep)).tolist() == deep.tolist()

    bits = colour.convert("1")
    expected = [[bits.getpixel((x, y)) != 0 for x in range(5)] for y in range(3)]
    for copy in [False, True]:
        tensor = rp.wrap(bits, copy=copy)
        assert tensor.dtype == torch.bool and tensor.view(torch.uint8).tolist() == expected

    check_needs_copy(Image.frombytes("I;16B", (5, 3), deep.astype(">u2").tobytes()), deep.tolist())
    # Pillow keeps an image of this size in several blocks.
    assert rp.wrap(Image.new("RGB", (2400, 2000), (1, 2, 3)))[-1, -1].tolist() == [1, 2, 3]
    tensor = rp.wrap(colour)
    colour.close()
    assert tensor.tolist() == pixels.tolist()
    check_refused(colour, ValueError, "closed image")


@isolated
def test_pandas():
    import pandas as pd

    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "before torch 2.13")
    grid = np.arange(6.0).reshape(3, 2)
    frame = pd.DataFrame(grid)
    for source in [
        frame,
        frame[1],
        pd.Series([1, np.nan]),
        pd.Series([True, False]),
        pd.Series([1j]),
        pd.Series([1, 2], dtype="Int64"),
        pd.Series([True], dtype="boolean"),
        pd.Index([3, 4]),
        pd.RangeIndex(1, 4),
    ]:
        check_read_only(source, np.array(source), np.asarray(source).ctypes.data)
    for source in [pd.Series([2, 1])[::-1], pd.Series([1, 2], dtype="int64[pyarrow]")]:
        check_read_only(source, [1, 2])
    check_read_only(frame.iloc[1], grid[1])
    strided = pd.Series([1, 0, 2, 0])[::2]
    assert rp.wrap(strided).is_contiguous() and rp.wrap(strided, shape=(1, 2)).tolist() == [[1, 2]]
    column = pd.array([1, 2], dtype="Int64")
    assert rp.wrap(column, writable=True).neg_().tolist() == column.tolist() == [-1, -2]
    times = pd.Series(np.array([5], "M8[s]"))
    for source in [times, times.dt.tz_localize("UTC")]:
        assert rp.wrap(source, dtype=torch.int64).tolist() == [5]

    check_needs_copy(pd.DataFrame({"a": [1, 2], "b": [0.5, 1e300]}), [[1, 0.5], [2, 1e300]])
    check_needs_copy(pd.DataFrame({"a": [1], "b": [2]}, dtype="Int64").assign(c=True), [[1, 2, 1]])
    check_needs_copy(pd.Series([5, 7], dtype="category"), [5, 7], "dictionary")
    check_needs_copy(pd.Series([1, 0], dtype="Sparse[int]"), [1, 0])

    for dtype in ["Int64", "Float32", "boolean", "category", "int8[pyarrow]", "M8[s]"]:
        gaps = pd.Series([1, None], dtype=dtype)
        for source in [gaps, gaps.array, pd.Index(gaps), gaps.to_frame(), frame.assign(gaps=gaps)]:
            check_refused(source, ValueError, "nulls")
    check_refused(pd.Series(["a"]), TypeError, "strings")
    for source in [frame.assign(name="a"), pd.MultiIndex.from_tuples([(1, 2)])]:
        with pytest.raises(TypeError, match="no one numeric type"):
            rp.wrap(source, copy=None)
    for dtype in ["int64", "UInt64", "category"]:
        with pytest.raises(ValueError, match="integers too large"):
            rp.wrap(frame.assign(id=pd.Series([2**53 + 1] * 3, dtype=dtype)), copy=None)

    sys.modules["pyarrow"] = None
    tensor = rp.wrap(pd.Series([1.0, 2.0]))
    gc.collect()
    assert tensor.tolist() == [1, 2]


@isolated
def test_polars():
    import polars as pl

    grid = np.arange(12.0).reshape(3, 2, 2)
    for source, expected in [
        (pl.Series([1, np.nan], strict=False), [1, np.nan]),
        (pl.Series([None, 2, 3])[1:], [2, 3]),
        (pl.Series(grid)[1:], grid[1:]),
        (pl.DataFrame({"a": [1, 2]}), [[1], [2]]),
        (pl.DataFrame(np.asfortranarray(grid[0]), orient="row")[:, 0], grid[0, :, 0]),
    ]:
        check_read_only(source, expected)
    column = pl.Series([1.0, 2.0])
    assert data_address(rp.wrap(column)) == column.to_numpy().ctypes.data

    check_needs_copy(pl.Series([True, False]), [True, False], "booleans")
    check_needs_copy(pl.concat([column, column], rechunk=False), [1, 2, 1, 2], "rechunk")
    check_needs_copy(pl.DataFrame({"a": [None, 1], "b": [0.5, 2]})[1:], [[1, 2]])

    for gaps in [
        pl.Series([1, None]),
        pl.Series([True, None]),
        pl.Series([None]),
        pl.Series([[1, None]], dtype=pl.Array(pl.Int8, 2)),
        pl.concat([column, column, pl.Series([None], dtype=pl.Float64)], rechunk=False),
    ]:
        for source in [gaps, gaps.to_frame()]:
            with pytest.raises((TypeError, ValueError)):
                rp.wrap(source)
            with pytest.raises(ValueError, match="nulls"):
                rp.wrap(source, copy=None)
    check_refused(pl.Series(["a"]), TypeError, "strings")
    check_refused(pl.Series([[1], [2, 3]]), ValueError, "different lengths")
    for dtype in [pl.Int64, pl.Int128]:
        table = pl.DataFrame({"id": pl.Series([2**53 + 1], dtype=dtype), "x": [0.5]})
        with pytest.raises(ValueError, match="integers too large"):
            rp.wrap(table, copy=None)
    pair = pl.Struct({"x": pl.Float64, "id": pl.Int64})
    with pytest.raises(ValueError, match="integers too large"):
        rp.wrap(pl.Series([[{"x": 0.5, "id": 2**53 + 1}]], dtype=pl.Array(pair, 1)), copy=None)
    for changed in [pl.Series([1]).cast(pl.Date), pl.Series([1]).cast(pl.Decimal(5, 2))]:
        with pytest.raises(TypeError, match="Cast that column"):
            rp.wrap(pl.DataFrame({"changed": changed, "x": [0.5]}), copy=None)
