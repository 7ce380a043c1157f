import numpy as np
import pyarrow as pa
import pytest
import rtorchptr as rp
import torch
from support import data_address


@pytest.mark.parametrize(
    "dtype", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_a_slice_of_numbers_is_shared(dtype):
    source = pa.array(np.arange(6).astype(dtype))
    tensor = rp.wrap(source[2:5])
    assert data_address(tensor) == source.buffers()[1].address + 2 * tensor.itemsize
    assert tensor.tolist() == [2, 3, 4] and rp.to_numpy(tensor).dtype == dtype


def test_arrow_memory_never_changes_and_is_given_back():
    before = pa.total_allocated_bytes()
    source = pa.array([1, 2, 3])
    tensor = rp.wrap(source)
    assert tensor.neg_().tolist() == [-1, -2, -3] and source.to_pylist() == [1, 2, 3]
    del source
    assert pa.total_allocated_bytes() > before
    del tensor
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (pa.array([None, 1, 2, None])[1:3], [1, 2]),
        (pa.array([], pa.int8()), []),
        (pa.chunked_array([[], [1, 2], []], pa.int8()), [1, 2]),
        (pa.chunked_array([], pa.int8()), []),
        (pa.chunked_array([], pa.list_(pa.int8(), 2)), []),
        (pa.array([[None, 1], [2, 3], [4, 5]], pa.list_(pa.int8(), 2))[1:], [[2, 3], [4, 5]]),
        (pa.FixedSizeListArray.from_arrays(pa.array(range(5))[1:], 2)[1:], [[3, 4]]),
        (pa.array([[[1], [2]]], pa.list_(pa.list_(pa.int8(), 1), 2)), [[[1], [2]]]),
    ],
)
def test_the_shape_comes_from_the_array(source, expected):
    assert rp.wrap(source).tolist() == expected


@pytest.mark.parametrize("permutation", [None, [2, 0, 1]])
def test_a_fixed_shape_tensor_array_keeps_its_shape(permutation):
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=permutation)
    rows = pa.FixedSizeListArray.from_arrays(pa.array(range(48)), 24)
    physical = torch.arange(48).reshape(2, 2, 3, 4)
    expected = physical.permute(0, 3, 1, 2) if permutation else physical
    assert torch.equal(rp.wrap(pa.ExtensionArray.from_storage(kind, rows)), expected)


@pytest.mark.parametrize("list_of", [pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])
def test_lists_of_one_length_are_shared_whatever_the_other_rows_hold(list_of):
    rows = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    source = pa.array([None, [[0, None], None], *rows, None], list_of(list_of(pa.int16())))[2:4]
    tensor = rp.wrap(source)
    assert tensor.tolist() == rows and tensor.dtype == torch.int16
    values = source.buffers()[-1]
    assert values.address <= data_address(tensor) < values.address + values.size
    assert rp.wrap(source[:0]).numel() == 0


def test_embeddings_from_parquet_come_through_pyarrow_pandas_and_polars(tmp_path):
    import pandas as pd
    import polars as pl
    import pyarrow.parquet as pq

    rows = np.arange(12.0).reshape(4, 3).tolist()
    pq.write_table(pa.table({"embedding": rows}), tmp_path / "rows", row_group_size=3)
    table = pq.read_table(tmp_path / "rows")
    frames = table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)
    for read in table, *frames, pl.read_parquet(tmp_path / "rows"):
        assert rp.wrap(read["embedding"], copy=None).tolist() == rows


def test_times_need_a_dtype():
    source = pa.array([5], pa.timestamp("s"))
    with pytest.raises(TypeError, match="Pass dtype="):
        rp.wrap(source)
    assert rp.wrap(source, dtype=torch.int64).tolist() == [5]


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: pa.array([1, None]), ValueError, "has nulls"),
        (lambda: pa.nulls(2), ValueError, "nulls"),
        (lambda: pa.array([[1], None], pa.list_(pa.int8(), 1)), ValueError, "has nulls"),
        (lambda: pa.array([[1], [None]], pa.list_(pa.int8(), 1)), ValueError, "has nulls"),
        (lambda: pa.chunked_array([[1], [2]]), ValueError, "several chunks"),
        (lambda: pa.array([True]), TypeError, "booleans"),
        (lambda: pa.array(["a"]), TypeError, "strings"),
        (lambda: pa.array([7]).dictionary_encode(), TypeError, "dictionary"),
        (lambda: pa.array([[1], [2, 3]]), ValueError, "first has 1 values, and list 1 has 2"),
        (lambda: pa.array([[1], None, [2]]), ValueError, "has nulls"),
        (lambda: pa.array([[1], [None]]), ValueError, "has nulls"),
        (lambda: pa.table({"a": [1]}), TypeError, "neither a number"),
    ],
)
def test_bad_arrays_name_their_cause_and_leak_nothing(make, error, cause):
    before = pa.total_allocated_bytes()
    with pytest.raises(error, match=cause):
        rp.wrap(make())
    assert pa.total_allocated_bytes() == before


def test_a_stream_is_refused_by_its_schema_before_any_of_it_is_read():
    batch = pa.record_batch({"x": [1, 2]})
    batches = iter([batch])
    with pytest.raises(TypeError, match="neither a number"):
        rp.wrap(pa.RecordBatchReader.from_batches(batch.schema, batches))
    assert list(batches) == [batch]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (pa.array([None, True, False])[1:], [True, False]),
        (pa.chunked_array([[1], [2]]), [1, 2]),
        (pa.array([7, 8, 7]).dictionary_encode(), [7, 8, 7]),
        (pa.array([None, 7, 8]).dictionary_encode("encode")[1:], [7, 8]),
        (pa.chunked_array([[[1, 2]], [], [[3, 4]]], pa.list_(pa.int8())), [[1, 2], [3, 4]]),
        (pa.table({"a": [None, 1], "b": [0.5, 2]})[1:], [[1, 2]]),
        (pa.record_batch({"a": [1, 2], "b": [3, 4]}), [[1, 3], [2, 4]]),
    ],
)
def test_what_arrow_keeps_in_another_form_is_converted_if_a_copy_is_allowed(source, expected):
    with pytest.raises((TypeError, ValueError)):
        rp.wrap(source)
    assert rp.wrap(source, copy=None).tolist() == rp.wrap(source, copy=True).tolist() == expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pa.array([1.0, None]), "nulls"),
        (lambda: pa.array([True, None]), "nulls"),
        (lambda: pa.chunked_array([[1], [2], [None]], pa.int8()), "nulls"),
        (lambda: pa.array([7, None]).dictionary_encode("encode"), "nulls"),
        (lambda: pa.table({"a": [1, 2], "b": [1, None]}), "nulls"),
        (lambda: pa.record_batch({"a": [1], "b": pa.nulls(1)}), "nulls"),
        (lambda: pa.chunked_array([[[1, 2]], [[3]]]), "different lengths"),
        (lambda: pa.table({"a": [2**53 + 1], "b": [0.5]}), "integers too large"),
    ],
)
def test_a_conversion_changes_no_value(make, cause):
    before = pa.total_allocated_bytes()
    with pytest.raises(ValueError, match=cause):
        rp.wrap(make(), copy=None)
    assert pa.total_allocated_bytes() == before


def test_the_chunks_of_a_column_are_joined_into_what_one_would_give():
    rows = np.arange(24, dtype=np.int32).reshape(4, 2, 3)
    days = pa.array(rows[:, 0, 0]).cast(pa.date32())
    for whole in [
        days,
        pa.FixedSizeListArray.from_arrays(rows.ravel(), 6),
        pa.FixedShapeTensorArray.from_numpy_ndarray(rows),
        pa.FixedShapeTensorArray.from_numpy_ndarray(rows.transpose(0, 2, 1)),
    ]:
        column, before = pa.chunked_array([whole[:1], whole[:0], whole[1:]]), rp.counters()
        for copy in [None, True]:
            tensor = rp.wrap(column, dtype=torch.int32, copy=copy)
            assert torch.equal(tensor, rp.wrap(whole, dtype=torch.int32))
            tensor.zero_()
        assert rp.counters().bytes_copied == before.bytes_copied

    for source in [days.dictionary_encode(), pa.table({"day": days, "x": [0.5] * 4})]:
        with pytest.raises(TypeError, match="Cast that column"):
            rp.wrap(source, dtype=torch.int32, copy=None)
    with pytest.raises(TypeError, match="cannot convert this .*RecordBatchReader"):
        rp.wrap(pa.table({"a": [1]}).to_reader(), copy=None)


def test_tensors_and_buffers_are_shared_and_are_read_only_if_they_say_so():
    values = np.arange(6, dtype=np.int8).reshape(2, 3)
    assert (
        rp.wrap(pa.Tensor.from_numpy(values.T), writable=True).neg_().tolist() == values.T.tolist()
    )
    values.flags.writeable = False
    for source in [pa.Tensor.from_numpy(values), pa.py_buffer(values)]:
        tensor = rp.wrap(source)
        assert data_address(tensor) == values.ctypes.data
        assert tensor.zero_().sum() == 0 != values.sum()
