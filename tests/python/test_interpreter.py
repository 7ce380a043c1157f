import ctypes
import sys
import traceback

import pytest
import rtorchptr as rp
import torch
import torch.cuda._gpu_trace
from rtorchptr import interpreter
from support import isolated, tensor_of_kind
from torch.utils._python_dispatch import TorchDispatchMode

aten, prim = torch.ops.aten, torch.ops.prim


class Answering(torch.Tensor):
    """Answers each query from a table, and notes what it was asked."""

    @staticmethod
    def __new__(cls, answers):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            (1,),
            dispatch_sizes_strides_policy="sizes",
            dispatch_device=True,
            dispatch_layout=True,
        )
        tensor.answers, tensor.asked = answers, []
        return tensor

    def __repr__(self):
        return "Answering"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        tensor = args[0][0] if isinstance(args[0], list) else args[0]
        tensor.asked.append((args[1:], kwargs))
        answer = tensor.answers[func]
        return answer() if callable(answer) else answer


DETACHED = torch.ones(1)
QUERIES = {
    "dim": (aten.dim.default, 7, torch.Tensor.dim),
    "sizes": (aten.size.default, (4, 5, 6, 7, 8, 9), None),
    "strides": (aten.stride.default, (30, 1), None),
    "device": (prim.device.default, torch.device("cuda:2"), lambda tensor: tensor.device),
    "layout": (prim.layout.default, torch.sparse_csr, lambda tensor: tensor.layout),
    "is_contiguous": (aten.is_contiguous.default, False, None),
    "is_non_overlapping_and_dense": (aten.is_non_overlapping_and_dense.default, False, None),
    "sym_sizes": (aten.sym_size.default, (4, 5), torch.Tensor.size),
    "sym_strides": (aten.sym_stride.default, (5, 1), torch.Tensor.stride),
    "sym_numel": (aten.sym_numel.default, 20, torch.Tensor.numel),
    "sym_storage_offset": (aten.sym_storage_offset.default, 3, torch.Tensor.storage_offset),
    "detach": (aten.detach.default, DETACHED, None),
}
each_query = pytest.mark.parametrize("name", QUERIES)


@each_query
def test_a_subclass_answers_each_query_itself(name):
    func, answer, in_torch = QUERIES[name]
    tensor = Answering({func: answer})
    assert getattr(interpreter, name)(rp.TensorPtr(tensor)) == answer and len(tensor.asked) == 1
    assert in_torch is None or in_torch(tensor) == answer


def test_a_memory_format_is_passed_on():
    answers = {aten.is_contiguous.memory_format: True, aten.is_strides_like_format.default: False}
    tensor = Answering(answers)
    assert interpreter.is_contiguous(tensor, torch.channels_last)
    assert not interpreter.is_strides_like(tensor, torch.channels_last_3d)
    assert [args for args, _ in tensor.asked] == [(torch.channels_last,), (torch.channels_last_3d,)]
    with pytest.raises(ValueError, match="preserve_format"):
        interpreter.is_contiguous(tensor, torch.preserve_format)


def test_a_handles_metadata_asks_the_subclass_too():
    handle = rp.TensorPtr(Answering({func: answer for func, answer, _ in QUERIES.values()}))
    assert (handle.ndim, handle.device, handle.layout) == (
        7,
        torch.device("cuda:2"),
        torch.sparse_csr,
    )


def test_symbolic_sizes_come_back_as_symbols():
    rows, columns = tensor_of_kind("symbolic").shape
    answers = {aten.sym_size.default: (rows, 3), aten.sym_numel.default: rows * columns}
    sizes, numel = (
        interpreter.sym_sizes(Answering(answers)),
        interpreter.sym_numel(Answering(answers)),
    )
    assert [type(size) for size in (*sizes, numel)] == [torch.SymInt, int, torch.SymInt]
    assert (str(sizes[0]), str(numel)) == (str(rows), str(rows * columns))


@each_query
def test_a_plain_tensor_is_refused(name):
    with pytest.raises(TypeError, match=f"{name} needs a tensor subclass with __torch_dispatch__"):
        getattr(interpreter, name)(torch.ones(2))


@each_query
def test_an_exception_reaches_the_caller_as_itself(name):
    error = LookupError("no answer")

    def refuse():
        raise error

    with pytest.raises(LookupError) as raised:
        getattr(interpreter, name)(Answering({QUERIES[name][0]: refuse}))
    assert raised.value is error and traceback.extract_tb(raised.tb)[-1].name == "refuse"


@each_query
@pytest.mark.parametrize("nonsense", ["text", -5, (-1, "a"), [-1], 2**70, None])
def test_a_nonsensical_answer_is_no_internal_error(name, nonsense):
    try:
        getattr(interpreter, name)(Answering({QUERIES[name][0]: nonsense}))
    except (RuntimeError, TypeError, ValueError, OverflowError) as error:
        assert "INTERNAL ASSERT" not in str(error)


def test_the_interpreter_has_a_name():
    assert interpreter.name().startswith("0x")


def test_decref_gives_up_one_reference():
    value = object()
    before = sys.getrefcount(value)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    rp.unsafe.decref(id(value))
    assert sys.getrefcount(value) == before


def test_backward_hooks_are_reset():
    tensor = torch.ones(1, requires_grad=True)
    tensor.register_hook(lambda grad: grad * 10)
    interpreter.reset_backward_hooks(tensor)
    tensor.sum().backward()
    assert tensor.grad == 1


def test_the_error_callback_gets_the_key_and_may_raise():
    keys = []
    interpreter.reportErrorCallback(keys.append, "AutogradCPU")
    interpreter.report_error_callback(keys.append, torch.DispatchKey.Meta)
    assert keys == ["AutogradCPU", "Meta"]
    with pytest.raises(ValueError, match="invalid literal.*CPU"):
        interpreter.report_error_callback(int, "CPU")
    with pytest.raises(ValueError, match="not a dispatch key"):
        interpreter.report_error_callback(keys.append, "Nowhere")


@pytest.mark.parametrize(
    "op", ["aten::sum.dim_IntList", "aten.sum.dim_IntList", aten.sum.dim_IntList]
)
def test_dispatch_hands_the_stack_to_the_subclass(op):
    tensor = Answering({aten.sum.dim_IntList: DETACHED})
    (result,) = interpreter.dispatch(op, [rp.IValue(tensor), [0], True, torch.float64])
    assert result is DETACHED and tensor.asked == [(([0], True), {"dtype": torch.float64})]


def test_dispatch_fills_in_defaults_and_looks_inside_lists():
    tensor = Answering({aten.cat.default: DETACHED})
    assert interpreter.dispatch("aten::cat", [[tensor]])[0] is DETACHED


def test_dispatch_goes_to_an_active_mode_and_returns_every_result():
    class Negating(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(-args[0], *args[1:])

    tensor = torch.tensor([1, 5])
    with Negating():
        values, indices = interpreter.dispatch("aten::max.dim", [tensor, 0])
    assert (values, indices) == (-1, 0)
    with pytest.raises(TypeError, match="dispatch needs a tensor subclass"):
        interpreter.dispatch("aten::max.dim", [tensor, 0])


def test_dispatch_passes_an_exception_on():
    with pytest.raises(KeyError):
        interpreter.dispatch("aten::neg", [Answering({})])


@pytest.fixture(scope="module")
def library():
    with torch.library._scoped_library("rtorchptr_test", "DEF") as library:
        library.define("scale(Tensor x, int by=2) -> Tensor")
        library.impl("scale", lambda x, by=2: x * by, "CPU")
        library.define("keys(Tensor x) -> str")
        library.impl("keys", lambda keys, x: str(keys), "CPU", with_keyset=True)
        yield torch.ops.rtorchptr_test


def test_the_trampoline_calls_a_kernel_registered_in_python(library):
    call, one = interpreter.python_op_registration_trampoline, torch.ones(1)
    assert call(library.scale.default, "CPU", [one]) == [library.scale(one)]
    assert call("rtorchptr_test::scale", "CPU", [one, 5]) == [5]
    assert call("rtorchptr_test::keys", "CPU", [one], with_keyset=True) == ["DispatchKeySet(CPU)"]
    for op, key in ("rtorchptr_test::scale", "Meta"), ("aten::neg", "CPU"):
        with pytest.raises(ValueError, match=f"has no Python kernel for {key}"):
            call(op, key, [one])


def test_the_python_dispatcher_prefers_py_impl(library):
    one = torch.ones(1)
    library.scale.default.py_impl(torch.DispatchKey.CPU)(lambda x, by=2: x - by)
    assert interpreter.python_dispatcher(library.scale.default, [one, 7]) == [-6]
    assert library.scale(one, 7) == 7


@pytest.mark.parametrize("call", [interpreter.dispatch, interpreter.python_dispatcher])
@pytest.mark.parametrize(
    ("op", "stack", "error", "cause"),
    [
        ("aten::nothing", [], ValueError, "no operator"),
        ("", [], ValueError, "no operator"),
        (aten.add, [], TypeError, "overload"),
        ("aten::neg", DETACHED, TypeError, "a list of arguments"),
        ("aten::neg", [], TypeError, "`self` is missing"),
        ("aten::neg", [DETACHED, 1], TypeError, "2 values are too many"),
        ("aten::neg", ["text"], TypeError, "value 0"),
        ("aten::neg", [rp.IValue(1.5)], TypeError, "`self` takes Tensor, not float"),
        (
            "aten::zeros_like",
            [DETACHED, None, rp.IValue(99)],
            TypeError,
            "`layout` is out of range",
        ),
        ("aten::zeros_like", [DETACHED, -1], TypeError, "`dtype` is out of range"),
    ],
)
def test_the_operator_and_the_stack_are_checked(call, op, stack, error, cause):
    with pytest.raises(error, match=cause):
        call(op, stack)


TRACE = {
    "event_creation": (1,),
    "event_deletion": (2,),
    "event_record": (3, 4),
    "event_wait": (5, 6),
    "event_synchronization": (7,),
    "memory_allocation": (2**63,),
    "memory_deallocation": (9,),
    "stream_creation": (10,),
    "stream_synchronization": (11,),
    "device_synchronization": (),
}


@isolated
def test_each_gpu_trace_event_reaches_its_callback():
    seen = []
    for event in TRACE:
        register = getattr(torch.cuda._gpu_trace, f"register_callback_for_{event}")
        register(lambda *handles, event=event: seen.append((event, handles)))
    for event, handles in TRACE.items():
        getattr(interpreter, f"trace_gpu_{event}")("cuda", *handles)
    assert seen == list(TRACE.items()) and not torch.cuda.is_initialized()
    with pytest.raises(ValueError, match="not cpu"):
        interpreter.trace_gpu_device_synchronization("cpu")
