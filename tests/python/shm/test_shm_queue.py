"""The queue's interface, and what items look like when they arrive."""

import collections
import dataclasses
import pickle
import resource
import threading
import warnings
from queue import Empty, Full

import numpy as np
import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from shm_support import PATIENCE, MiB, arena_of, filled, is_all, resident
from support import KINDS, tensor_of_kind
from torch._subclasses.fake_tensor import FakeTensorMode


@pytest.fixture
def queue():
    return rp.shm.Queue(capacity="4MiB")


def through(queue, item):
    queue.put(item)
    return queue.get_nowait()


def test_it_has_the_interface_of_multiprocessings():
    queue = rp.shm.Queue(2)
    assert (queue.qsize(), queue.empty(), queue.full()) == (0, True, False)
    queue.put_nowait("a")
    queue.put("b", True, 1)
    assert (queue.qsize(), queue.empty(), queue.full()) == (2, False, True)
    for arguments in [(False,), (False, 1e9), (True, 0.01), (True, -1)]:
        with pytest.raises(Full, match="maxsize of 2 items"):
            queue.put("c", *arguments)
    assert [queue.get(), queue.get(timeout=float("inf"))] == ["a", "b"]
    for arguments in [(False,), (False, 1e9), (True, 0.01), (True, -1)]:
        with pytest.raises(Empty):
            queue.get(*arguments)
    queue.cancel_join_thread()
    queue.close()
    queue.join_thread()
    for call in [queue.get, lambda: queue.put(1)]:
        with pytest.raises(ValueError, match="is closed"):
            call()


def test_bad_arguments_are_refused(queue):
    for capacity in [0, -1, "lots", "9TiB"]:
        with pytest.raises(ValueError, match="capacity|size"):
            rp.shm.Queue(capacity=capacity)
    with pytest.raises(ValueError, match="nan"):
        queue.get(timeout=float("nan"))
    with pytest.raises(ValueError, match="negative"):
        queue.empty_tensor((2, -1))
    with pytest.raises(ValueError, match="overflows"):
        queue.empty_tensor((1 << 40, 1 << 40))
    with pytest.raises(torch.OutOfMemoryError):
        rp.shm.empty(1 << 50)
    with pytest.raises(RuntimeError, match="through inheritance"):
        pickle.dumps(queue)
    with pytest.raises(TypeError, match="cannot pickle"):
        queue.put([torch.ones(2), threading.Lock()])
    assert queue.empty() and not rp.shm.Queue(-1).full()


@dataclasses.dataclass
class Sample:
    image: torch.Tensor
    notes: dict


class Tagged(torch.Tensor):
    pass


def test_any_picklable_object_is_carried(queue):
    for item in [None, b"", 7, {"a": [1.5, "b"]}, torch.Size([2]), torch.float16]:
        assert through(queue, item) == item
    image = torch.rand(3, 4)
    sample = through(queue, Sample(image, {"again": image, "array": np.arange(3)}))
    assert torch.equal(sample.image, image) and arena_of(sample.image)
    assert sample.notes["again"] is sample.image
    assert sample.notes["array"].tolist() == [0, 1, 2]


def test_a_model_keeps_its_parameters_and_their_ties(queue):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    copy = through(queue, model)
    assert copy[0].weight is copy[1].weight and type(copy[0].weight) is torch.nn.Parameter
    assert arena_of(copy[0].weight) and not model[0].weight.is_shared()
    assert torch.equal(copy(torch.ones(3)), model(torch.ones(3)))
    copy(torch.ones(3)).sum().backward()
    assert copy[0].bias.grad is not None


def test_subclasses_attributes_and_storages_survive(queue):
    base = torch.arange(6.0)
    noted, tagged = base[1:], base[2:].as_subclass(Tagged)
    noted.note = "kept"
    base, noted, tagged, storage = through(queue, (base, noted, tagged, base.untyped_storage()))
    base.neg_()
    assert (noted.note, noted[0], type(tagged), tagged[0]) == ("kept", -1, Tagged, -2)
    assert storage.data_ptr() == base.data_ptr() and arena_of(base)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint16, torch.float8_e4m3fn])
def test_a_subclass_may_have_any_dtype(queue, dtype):
    received = through(queue, torch.arange(3).to(dtype).as_subclass(Tagged))
    assert (type(received), received.dtype) == (Tagged, dtype) and arena_of(received)
    assert received.float().tolist() == [0, 1, 2]


WITHOUT_BYTES = ["functional", "zero", "shrunk", "emptied"]
# What pickle itself cannot carry, and what has no values to compare.
OTHERS = ["mkldnn", "fake", "symbolic", "wrapper", "batched", "non-leaf"]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in WITHOUT_BYTES + OTHERS])
def test_each_kind_of_tensor_arrives_as_it_left(queue, kind):
    sent = tensor_of_kind(kind)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        received = through(queue, sent)
    for name in ["__class__", "dtype", "layout", "device", "requires_grad"]:
        assert getattr(received, name) == getattr(sent, name)
    if sent.is_nested:
        sent, received = sent.unbind(), received.unbind()
    if kind != "meta":
        torch.testing.assert_close(received, sent, rtol=0, atol=0)


@pytest.mark.parametrize("kind", WITHOUT_BYTES)
def test_a_tensor_without_its_bytes_is_refused(queue, kind):
    with pytest.raises((TypeError, ValueError), match="bytes"):
        queue.put(tensor_of_kind(kind))
    assert queue.empty()


def test_a_cuda_tensor_is_refused_by_name(queue):
    with FakeTensorMode():
        tensor = torch.empty(2, device="cuda")
    with pytest.raises(TypeError, match=r"CUDA tensor.*cuda:0.*cpu\(\)"):
        queue.put({"nested": [tensor]})


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_tensor_on_a_real_gpu_is_refused_by_name(queue):
    with pytest.raises(TypeError, match=r"CUDA tensor.*cuda:0.*cpu\(\)"):
        queue.put(torch.ones(2, device="cuda"))


DTYPES = [torch.uint8, torch.bool, torch.int16, torch.float32, torch.int64, torch.complex128]


@st.composite
def views(draw):
    dims = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3))
    shape, strides = [size for size, _ in dims], [stride for _, stride in dims]
    return draw(st.sampled_from(DTYPES)), shape, strides, draw(st.integers(0, 150))


@given(st.lists(views(), min_size=1, max_size=4))
def test_views_of_one_storage_stay_views(layouts):
    base = (torch.arange(4096) % 3 == 0).to(torch.uint8)
    sent = [base.view(dtype).as_strided(*geometry) for dtype, *geometry in layouts]
    received = through(rp.shm.Queue(capacity="64KiB"), sent)
    assert len({tensor.untyped_storage()._cdata for tensor in received}) == 1
    for ours, theirs in zip(sent, received, strict=True):
        assert (theirs.dtype, theirs.stride()) == (ours.dtype, ours.stride())
        assert torch.equal(theirs, ours)
    pairs = [pair for pair in zip(sent, received, strict=True) if pair[0].numel()]
    assert len({ours.data_ptr() - theirs.data_ptr() for ours, theirs in pairs}) <= 1


def test_a_row_of_a_large_tensor_travels_alone(queue):
    table = torch.arange(4 * MiB).reshape(-1, 8)
    row = through(queue, table[1000])
    assert torch.equal(row, table[1000]) and row.untyped_storage().nbytes() == 64


def test_scattered_rows_and_a_column_take_only_their_own_bytes(queue):
    table = torch.arange(4 * MiB).reshape(1024, -1)
    rows = through(queue, [table[900], table[2], table[2, 5:9]])
    assert rows[0].untyped_storage().nbytes() == 2 * table[0].nbytes
    assert torch.equal(rows[0], table[900]) and rows[1].neg_()[5] == rows[2][0]
    column, top = through(queue, (table[:, 7], table[:3, 7]))
    assert torch.equal(column, table[:, 7]) and column.data_ptr() == top.data_ptr()

    roomy = rp.shm.Queue(capacity="64MiB")
    column = through(roomy, table[:, 7])
    assert torch.equal(column, table[:, 7]) and column.stride() == (4096,)
    assert resident(roomy) < table.nbytes // 4 or resource.getpagesize() > 4096


def test_a_subclass_or_a_tensor_with_attributes_leaves_its_storage_behind_too(queue):
    table = torch.arange(4 * MiB)
    noted = table[5:9]
    noted.note = "kept"
    noted, tagged = through(queue, (noted, table[-2:].as_subclass(Tagged)))
    assert (noted.tolist(), noted.note) == ([5, 6, 7, 8], "kept") and tagged[1] == table[-1]


def test_strides_give_way_to_what_is_held(queue):
    column = torch.arange(MiB // 4).reshape(64, -1)[:, 1]
    assert through(queue, column).stride() == column.stride()
    _held = queue.empty_tensor(3 * MiB, torch.uint8)
    assert torch.equal(through(queue, column), column)


LARGE = np.arange(1 << 15)


@pytest.mark.parametrize(
    "array",
    [
        LARGE,
        LARGE.reshape(64, -1).T,
        LARGE.reshape(64, -1)[::-1, ::2],
        LARGE.astype(">f4"),
        LARGE.astype("datetime64[s]"),
        LARGE.view([("a", "i2"), ("b", "S6")]),
        LARGE.astype(object),
        LARGE.view(np.memmap),
        np.frombuffer(LARGE.tobytes(), np.uint8),
        np.broadcast_to(LARGE, (2, 1 << 15)),
    ],
)
def test_a_large_array_arrives_as_pickle_would_bring_it_and_holds_no_capacity(queue, array):
    first, again = through(queue, [array, array])
    expected = pickle.loads(pickle.dumps(array, 4))
    assert first is again and np.array_equal(first, array) and first.dtype == array.dtype
    assert (type(first), first.strides) == (type(expected), expected.strides)
    assert first.flags.writeable and queue.empty_tensor(4 * MiB, torch.uint8, timeout=0) is not None


def test_a_large_array_travels_beside_the_pickle_and_by_value(queue):
    shared = queue.empty_tensor(MiB, torch.uint8).zero_()
    queue.put(shared.numpy())
    queue.put(shared.numpy())
    shared.fill_(1)
    assert not queue.get().any() and len(queue._shared.get(0)[1]) < 1000


@pytest.mark.parametrize("kind", [torch.Tensor, Tagged])
def test_a_tensor_whose_gradient_would_not_come_back_is_refused(queue, kind):
    leaf = torch.ones(2).as_subclass(kind).requires_grad_()
    for item in [leaf * 2, {"loss": leaf * 2}, Sample(leaf * 2, {})]:
        with pytest.raises(RuntimeError, match="gradient would not come back"):
            queue.put(item)
    queue.put([leaf, (leaf * 2).detach(), torch.nn.Linear(1, 1)])
    assert queue.get()[0].requires_grad and queue.empty()


SIMPLE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.text(st.characters()),
    lambda values: (
        st.lists(values) | st.tuples(values, values) | st.dictionaries(st.text(), values)
    ),
)


@given(SIMPLE)
def test_an_item_that_needs_no_pickle_arrives_as_if_it_had_one(item):
    received, tensor = through(rp.shm.Queue(capacity="1MiB"), (item, torch.ones(1)))
    assert repr(received) == repr(item) and tensor == 1


def test_identity_depth_and_size_are_left_to_pickle(queue):
    twice, cycle, deep = [1], [], []
    cycle.append(cycle)
    for _ in range(100):
        deep = [deep]
    first, second = through(queue, [twice, twice])
    received = through(queue, cycle)
    assert first is second and received[0] is received
    for item in [deep, "x" * 70_000, list(range(70_000)), "\ud800", collections.OrderedDict(a=1)]:
        assert repr(through(queue, item)) == repr(item)
    for data in [b"", b"\x01", b"\x01\x05\x00\x00", b"\x01" + b"\x09\x01\x00" * 100, b"\x01\xff"]:
        queue._shared.put([], data, 0)
        with pytest.raises(ConnectionError, match="not a Python object"):
            queue.get()


def test_requires_grad_survives_even_in_inference_mode(queue):
    queue.put([torch.ones(2, requires_grad=True), torch.ones(2)])
    with torch.inference_mode():
        assert [tensor.requires_grad for tensor in queue.get()] == [True, False]


def test_an_ordinary_tensor_is_copied_and_left_alone(queue):
    sent = torch.zeros(8)
    address = sent.data_ptr()
    queue.put(sent)
    sent += 1
    received = queue.get().add_(5)
    assert is_all(sent, 1) and is_all(received, 5)
    assert sent.data_ptr() == address and not sent.is_shared()


def test_a_tensor_of_the_arena_is_shared_however_it_is_reached(queue):
    ours = queue.empty_tensor((2, 4), dtype=torch.int32).zero_()
    leased = rp.to_numpy(ours)
    for view in [ours, ours[1], torch.from_numpy(leased[1]), through(queue, ours)]:
        assert through(queue, view).data_ptr() == view.data_ptr()
    assert queue.empty_tensor(3).dtype == torch.float32 and queue.empty_tensor((0, 3)).numel() == 0


def test_a_read_only_view_of_the_arena_is_copied(queue):
    ours = queue.empty_tensor(4, torch.uint8).zero_()
    through(queue, rp.wrap(rp.to_memoryview(ours).toreadonly())).fill_(1)
    assert is_all(ours, 0)


def test_only_shm_empty_is_shared_through_another_queue(queue):
    anywhere, elsewhere = rp.shm.empty(4).zero_(), rp.shm.Queue().empty_tensor(4).zero_()
    for tensor in through(queue, [anywhere[2:], elsewhere]):
        tensor.fill_(1)
    assert anywhere.tolist() == [0, 0, 1, 1] and is_all(elsewhere, 0)


def test_a_queue_says_when_the_kernel_takes_no_more_descriptors(queue):
    # Senders that take turns share no descriptor.
    shared, second = rp.shm.empty(1), object.__new__(rp.shm.Queue)
    second._attach(type(queue._open()).from_fds(queue._open().fds()))
    with pytest.raises(Full, match="shm.empty"):
        for _ in range(100_000):
            queue.put_nowait(shared), second.put_nowait(shared)
    while not queue.empty():
        assert queue.get().data_ptr() == shared.data_ptr()
    assert through(queue, shared).data_ptr() == shared.data_ptr()


def test_a_received_tensor_outlives_its_queue_and_can_grow():
    queue = rp.shm.Queue(capacity="1MiB")
    grown = through(queue, filled(MiB, 3)).resize_(2 * MiB)
    kept = through(queue, filled(MiB, 4))
    queue.close()
    assert is_all(grown[:MiB], 3) and is_all(kept, 4)


def test_threads_share_a_small_queue():
    queue, received = rp.shm.Queue(3, capacity="1MiB"), []

    def produce(value):
        for _ in range(100):
            queue.put(filled(300_000, value), timeout=PATIENCE)

    def consume():
        received.extend(float(queue.get(timeout=PATIENCE).numpy().mean()) for _ in range(150))

    threads = [threading.Thread(target=produce, args=(value,)) for value in range(3)]
    threads += [threading.Thread(target=consume) for _ in range(2)]
    for step in [threading.Thread.start, threading.Thread.join]:
        list(map(step, threads))
    assert sorted(received) == [0] * 100 + [1] * 100 + [2] * 100


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_received_sparse_tensor_is_let_go(queue, layout):
    item = torch.ones(200, 200).to_sparse(layout=layout)
    for _ in range(20):
        queue.put(item, timeout=0)
        assert queue.get()._nnz() == 40_000


def test_a_closed_queue_still_gives_its_size():
    queue = rp.shm.Queue(1, capacity="1MiB")
    queue.put(None)
    queue.close()
    queue.close()
    assert (queue.qsize(), queue.full()) == (1, True)
