"""Guards, as the arguments of an extension's functions."""

import array
import mmap
import os
import threading
import weakref

import numpy as np
import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import KINDS, Owner, address_of, data_address, isolated, tensor_of_kind
from torch.autograd import forward_ad


def borrowed():
    return pytest.raises(BufferError, match="already borrowed")


def test_a_kernel_writes_in_place(ext):
    x, y = torch.arange(4.0), torch.ones(4)
    address = y.data_ptr()
    for _ in range(2):
        ext.axpy(2, x, y)
    assert y.tolist() == [1, 5, 9, 13] and y.data_ptr() == address


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_one_kernel_serves_every_float_by_rows_on_rayon(ext, dtype):
    whole = torch.randn(5, 6, 40, generator=torch.manual_seed(0)).to(dtype)
    before, part = whole.clone(), whole.transpose(0, 1)[1::2, :, 3:35]
    expected = part.float().softmax(-1)
    ext.softmax_(part)
    torch.testing.assert_close(part, expected.to(dtype), atol=1e-6, rtol=1e-2)
    assert torch.equal(whole[:, ::2], before[:, ::2]) and torch.equal(
        whole[..., :3], before[..., :3]
    )


def test_ndarray_views_have_the_rank_and_take_any_strides(ext):
    a, b, out = torch.rand(3, 4).T, torch.rand(1, 5).expand(3, 5), torch.empty(5, 8)[:, ::2].T
    ext.matmul(a, b, out)
    torch.testing.assert_close(out, a @ b)


@st.composite
def views(draw, base):
    view = base
    for dim, size in enumerate(base.shape):
        view = view[
            (*[slice(None)] * dim, draw(st.slices(size).filter(lambda it: (it.step or 1) > 0)))
        ]
    return view.permute(draw(st.permutations(range(base.dim()))))


CUBE = torch.arange(7.0 * 5 * 9).view(7, 5, 9)


@given(st.data())
def test_every_way_of_reading_gives_torchs_order(ext, data):
    view = data.draw(views(CUBE))
    assert ext.every_way(view) == [view.flatten().tolist()] * 3


@given(st.data())
def test_two_views_conflict_just_when_they_share_an_element(ext, data):
    first, second = data.draw(views(CUBE)), data.draw(views(CUBE))
    with ext.write(first):
        if set(first.flatten().tolist()) & set(second.flatten().tolist()):
            with borrowed():
                ext.read(second)
        else:
            ext.write(second)


def test_untyped_bytes_are_those_of_any_dtype(ext):
    t = torch.arange(6, dtype=torch.int16).view(2, 3)
    assert ext.bytes_by_row(t[:, 1:]) == [b"\1\0\2\0", b"\4\0\5\0"]
    assert ext.bytes_by_row(torch.tensor(True)) == [b"\1"]
    assert ext.bytes_by_row(torch.ones(2, 0)) == [b"", b""]


def test_errors_say_what_was_expected_and_what_came(ext):
    x, square = torch.ones(4), torch.ones(2, 2)
    for call, kind, message in [
        (lambda: ext.axpy(1, x.double(), x), TypeError, "holds float64, not float32"),
        (lambda: ext.axpy(1, np.ones(4), x), TypeError, "holds float64, not float32"),
        (
            lambda: ext.axpy(1, [1.0], x),
            TypeError,
            "expected a tensor, an array or a buffer, not list",
        ),
        (lambda: ext.axpy(1, square.T, x), ValueError, r"strides \[1, 2\] is not contiguous"),
        (lambda: ext.softmax_(square.T), ValueError, "not contiguous"),
        (lambda: ext.softmax_(x.int()), TypeError, "expected float16, .* not int32"),
        (lambda: ext.matmul(x, square, square), ValueError, r"2-dimensional .* shape \[4\]"),
        (lambda: ext.write(x[:1].expand(3)), ValueError, "may overlap itself"),
        (lambda: ext.read(x.to("meta")), TypeError, "on meta"),
    ]:
        with pytest.raises(kind, match=message):
            call()
    ext.write(x), ext.write(square)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_tensor_gives_its_values_or_an_error(ext, kind):
    tensor = tensor_of_kind(kind)
    plain = "plain transposed expanded scalar empty parameter non-leaf read-only shared inference"
    # The second time takes the short way, if there is one.
    for _ in range(2):
        if kind in plain.split():
            with torch.no_grad():
                assert ext.every_way(tensor)[0] == tensor.flatten().tolist()
        else:
            with pytest.raises((TypeError, ValueError, RuntimeError)):
                ext.every_way(tensor)


def test_a_tensor_that_changed_since_its_last_guard_is_checked_again(ext):
    t = torch.ones(4, dtype=torch.complex64)
    ext.read(t)
    with pytest.raises(ValueError, match="conjugate"):
        ext.read(t.conj())
    t.untyped_storage().resize_(8)
    ext.read(t[:1])
    with pytest.raises(ValueError, match="does not fit"):
        ext.read(t)


def test_they_take_whatever_wrap_takes(ext):
    pa = pytest.importorskip("pyarrow")
    values = np.array([1, 2], np.float32)

    class Producer:
        __dlpack__, __dlpack_device__ = values.__dlpack__, values.__dlpack_device__

    tensor = torch.from_numpy(values)
    buffers = array.array("f", [1, 2]), memoryview(values.tobytes()).cast("f")
    handles = rp.TensorPtr(tensor), rp.TensorPtr(tensor).expect_contiguous()
    for source in values, *buffers, pa.array(values), Producer(), *handles:
        out = np.zeros(2, np.float32)
        ext.axpy(3, source, out)
        assert out.tolist() == [3, 6]


def test_a_read_only_buffer_is_not_written_but_a_tensor_over_one_is_copied(ext):
    frozen = np.ones(2, np.float32)
    frozen.flags.writeable = False
    for source in frozen, bytes(8):
        with pytest.raises(BufferError, match="read-only"):
            ext.write(source)
    t, copied = rp.wrap(frozen), rp.counters().bytes_copied
    ext.read(t)
    assert rp.counters().bytes_copied == copied
    ext.axpy(1, frozen, t)
    assert t.tolist() == [2, 2] and frozen.tolist() == [1, 1]


def test_a_buffer_cannot_be_closed_under_a_guard(ext):
    pages = mmap.mmap(-1, 16)
    with ext.write(pages) as held:
        held.fill(7)
        with pytest.raises(BufferError):
            pages.close()
    assert pages[:] == bytes([7] * 16)
    pages.close()


def test_many_may_read_or_one_may_write(ext):
    t = torch.ones(4)
    with ext.read(t), ext.read(t), borrowed():
        ext.write(t[3:])
    with ext.write(t[:2]):
        for alias in t, t.numpy(), rp.wrap(t), t.view(torch.uint8)[7:], torch.from_numpy(t.numpy()):
            with borrowed():
                ext.read(alias)
    with borrowed():
        ext.axpy(1, t, t)
    ext.write(t)


def test_disjoint_parts_are_written_at_once(ext):
    t = torch.empty(4, 6)
    ext.fill_each([t[:2, ::2], t[:2, 1::2], t[2:, :3], t[2:, 3:]])
    assert t.tolist() == [[0, 1] * 3] * 2 + [[2, 2, 2, 3, 3, 3]] * 2


def test_old_guards_are_still_respected_among_many(ext):
    t = torch.zeros(600)
    held = [(ext.write if at % 2 else ext.read)(t[at : at + 1]) for at in range(0, 600, 3)]
    for at in range(600):
        if at % 3:
            ext.write(t[at])
        else:
            with borrowed():
                ext.write(t[at])
    del held
    ext.write(t)


def test_our_copies_respect_guards(ext):
    t = torch.ones(2, 2)
    storage, queue = rp.StoragePtr(t), rp.shm.Queue(capacity="1MiB")
    reads = (
        lambda: ext.to_list(t),
        lambda: rp.TensorPtr(t.T).expect_contiguous(),
        lambda: storage.compare(storage),
        lambda: queue.put(t),
    )
    writes = lambda: ext.overwrite(t, [0] * 4), storage.zero
    with ext.write(t[1]):
        for copy in *reads, *writes:
            with borrowed():
                copy()
        ext.overwrite(t[0], [2, 2])
    with ext.read(t):
        for copy in reads:
            copy()
        for copy in writes:
            with borrowed():
                copy()
    assert queue.get().tolist() == t.tolist() == [[2, 2], [1, 1]]


@pytest.mark.parametrize("move", ["resize_(1000)", "set_()", "share_memory_()"])
def test_a_guard_keeps_the_old_bytes(ext, move):
    owner = Owner()
    t = owner.tensor()
    with ext.write(t) as held:
        eval(f"t.{move}", {"t": t})
        held.fill(9)
        assert owner.frees == 0 and owner.bytes == held.bytes() == bytes([9] * 16)
        assert not t[:4].any()
        ext.write(t)
    assert owner.frees == 1


def test_a_guard_is_dropped_on_any_thread_without_the_gil(ext):
    owner, source = Owner(), bytearray(4)
    for held in ext.write(owner.tensor()), ext.write(source):
        held.close_on_a_thread()
    rp.flush()
    source.append(0)
    assert owner.frees == 1


@isolated
def test_a_guard_lasts_through_a_fork_beside_a_busy_thread(ext):
    t, other, stop = torch.ones(4), torch.ones(4), threading.Event()

    def churn():
        while not stop.is_set():
            other.set_(torch.ones(4)), ext.read(other)

    thread = threading.Thread(target=churn)
    thread.start()
    held = ext.write(t)
    for _ in range(20):
        if not (child := os.fork()):
            with borrowed():
                ext.read(t)
            held.close(), ext.write(t), rp.StoragePtr(other)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    stop.set(), thread.join()


def test_backward_notices_a_write_whenever_the_tensor_was_saved(ext):
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    before = (w * x).sum()
    with ext.write(x[:1]):
        during = (w * x).sum()
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            before.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        during.backward()
    version = x._version
    ext.read(x)
    assert x._version == version


def test_what_autograd_follows_is_written_only_as_torch_allows(ext):
    leaf = torch.ones(2, requires_grad=True)
    for tensor in leaf, leaf[:1], leaf * 2, rp.TensorPtr(leaf):
        with pytest.raises(RuntimeError, match="requires grad.*no_grad"):
            ext.write(tensor)
        ext.in_mode(False, lambda tensor=tensor: ext.write(tensor))
    ext.fill_untracked(leaf, 5)
    assert leaf.tolist() == [5, 5] and torch.is_grad_enabled()

    inference = ext.in_mode(True, lambda: torch.ones(2))
    assert inference.is_inference() and not torch.is_inference_mode_enabled()
    with torch.inference_mode():
        ext.write(inference)
    with pytest.raises(RuntimeError, match="inference"):
        ext.write(inference)
    ext.fill_untracked(inference, 5)

    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.ones(2))
        with pytest.raises(RuntimeError, match="tangent"):
            ext.write(dual[:1])


def test_strict_borrows_stop_torchs_operators(ext):
    t, one = torch.ones(2, 2), torch.ones(2, 2)
    writes = lambda: t.add_(1), lambda: t.copy_(one), lambda: torch.mul(one, 2, out=t)
    with rp.strict_borrows():
        with ext.read(t[0]):
            with ext.write(t[1]) as held:
                held.fill(0)
                for operator in t[1].zero_, t.sum, t.numpy:
                    with pytest.raises(RuntimeError, match="borrowed by a WriteGuard"):
                        operator()
                assert ext.to_list(t[0]) == [1, 1]
            assert t.sum() == 2 and t.mm(one).sum() == 4
            message = "borrowed by a ReadGuard" + (
                "" if torch.__version__ >= (2, 13) else "|data pointer"
            )
            for operator in *writes, t.numpy:
                with pytest.raises(RuntimeError, match=message):
                    operator()
        t.add_(1)
    with ext.read(t):
        assert t.numpy().sum() == 6


def test_strict_borrows_leave_read_only_memory_to_be_copied_later(ext):
    source = bytes(4)
    t = rp.wrap(source)
    with rp.strict_borrows(), ext.read(t), pytest.raises(RuntimeError):
        t.add_(1)
    assert t.add_(1).tolist() == [1] * 4 and source == bytes([0] * 4)


def test_a_fresh_output_becomes_bytes_without_a_copy(ext):
    seen, model, x = [], torch.nn.Linear(3, 2), torch.ones(5, 3)

    def infer():
        seen.append((out := model(x)).data_ptr())
        return out

    for mode in torch.inference_mode, torch.enable_grad:
        with mode():
            assert ext.into_bytes(infer) == (seen[-1], model(x).detach().numpy().tobytes())


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t,
        lambda t: t[1:],
        torch.Tensor.numpy,
        torch.Tensor.untyped_storage,
        rp.to_numpy,
        "guard",
        torch.Tensor.__dlpack__,
    ],
)
def test_bytes_that_anyone_else_can_reach_are_copied(ext, keep):
    kept = []

    def make():
        t = torch.arange(4, dtype=torch.uint8)
        kept.extend([data_address(t), (ext.read if keep == "guard" else keep)(t)])
        return t

    address, found = ext.into_bytes(make)
    assert found == b"\0\1\2\3" and address != kept[0]


def test_foreign_and_strided_tensors_become_bytes_by_a_copy(ext):
    source = bytearray(b"abcd")
    address, found = ext.into_bytes(lambda: rp.wrap(source))
    assert found == source and address != address_of(source)
    assert ext.into_bytes(lambda: rp.wrap(source).view(2, 2).clone().T)[1] == b"acbd"


def test_a_pool_takes_back_without_the_gil(ext):
    assert ext.returns_without_the_gil(200) == 200


@isolated
def test_memory_of_the_sharing_manager_has_one_address_in_the_table(ext):
    torch.multiprocessing.set_sharing_strategy("file_system")
    tensor = torch.ones(1024).share_memory_()
    for x, y in (tensor.numpy(), tensor.numpy()), (tensor, tensor.numpy()):
        with pytest.raises(BufferError, match="already borrowed"):
            ext.axpy(1, x, y)
    with ext.write(tensor):
        del tensor, x, y
        for _ in range(4):
            assert ext.to_list(torch.ones(1024).share_memory_())[0] == 1


def test_what_a_producer_raises_on_the_way_is_not_kept(ext):
    class Old:
        def __dlpack__(self, **options):
            if "max_version" in options:
                raise TypeError("max_version")
            return np.ones(2, np.float32).__dlpack__()

    watch = weakref.ref(producer := Old())
    assert ext.every_way(producer)[0] == [1, 1]
    del producer
    assert watch() is None
