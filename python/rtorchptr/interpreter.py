"""The running interpreter's `PyInterpreterVTable`: the calls that libtorch makes into Python.

Each function checks first what libtorch would only assert. An exception raised inside a call comes
back as itself. `decref` is in `rtorchptr.unsafe`.

>>> rp.interpreter.dim(torch.ones(2))
Traceback (most recent call last):
TypeError: dim needs a tensor subclass with __torch_dispatch__, and was given none
"""

from ._native import (
    detach,
    device,
    dim,
    dispatch,
    is_contiguous,
    is_non_overlapping_and_dense,
    is_strides_like,
    layout,
    name,
    python_dispatcher,
    python_op_registration_trampoline,
    report_error_callback,
    reset_backward_hooks,
    sizes,
    strides,
    sym_numel,
    sym_sizes,
    sym_storage_offset,
    sym_strides,
    trace_gpu_device_synchronization,
    trace_gpu_event_creation,
    trace_gpu_event_deletion,
    trace_gpu_event_record,
    trace_gpu_event_synchronization,
    trace_gpu_event_wait,
    trace_gpu_memory_allocation,
    trace_gpu_memory_deallocation,
    trace_gpu_stream_creation,
    trace_gpu_stream_synchronization,
)

# c10's own spelling.
reportErrorCallback = report_error_callback

__all__ = [
    "detach",
    "device",
    "dim",
    "dispatch",
    "is_contiguous",
    "is_non_overlapping_and_dense",
    "is_strides_like",
    "layout",
    "name",
    "python_dispatcher",
    "python_op_registration_trampoline",
    "reportErrorCallback",
    "report_error_callback",
    "reset_backward_hooks",
    "sizes",
    "strides",
    "sym_numel",
    "sym_sizes",
    "sym_storage_offset",
    "sym_strides",
    "trace_gpu_device_synchronization",
    "trace_gpu_event_creation",
    "trace_gpu_event_deletion",
    "trace_gpu_event_record",
    "trace_gpu_event_synchronization",
    "trace_gpu_event_wait",
    "trace_gpu_memory_allocation",
    "trace_gpu_memory_deallocation",
    "trace_gpu_stream_creation",
    "trace_gpu_stream_synchronization",
]
