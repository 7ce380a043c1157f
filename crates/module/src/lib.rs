//! `rtorchptr._native`, the module behind the Python package.

#![deny(unsafe_code)]

mod allocator;
mod arguments;
mod classes;
mod cuda;
mod data_ptr;
mod generator;
mod handle;
mod interpreter;
mod ivalue;
mod maybe_owned;
mod memory;
mod raw;
mod release;
mod shm;
mod slot;
mod storage;
mod strict;
mod swap;
mod table;
mod tensor;
mod view;
mod wrap;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;
    use pyo3::wrap_pymodule;

    #[pymodule_export]
    use super::{
        allocator::{PyStorageCreate, PyStorageRequest},
        classes::{
            PyAllocator, PyDataPtr, PyGeneratorPtr, PyMaybeOwned, PyStoragePtr, PyTensorPtr,
            PyWeakStoragePtr, PyWeakTensorPtr,
        },
        data_ptr::PyDataPtrInfo,
        interpreter::{
            detach, device, dim, dispatch, is_contiguous, is_non_overlapping_and_dense,
            is_strides_like, layout, name, python_dispatcher, python_op_registration_trampoline,
            report_error_callback, reset_backward_hooks, sizes, strides, sym_numel, sym_sizes,
            sym_storage_offset, sym_strides, trace_gpu_device_synchronization,
            trace_gpu_event_creation, trace_gpu_event_deletion, trace_gpu_event_record,
            trace_gpu_event_synchronization, trace_gpu_event_wait, trace_gpu_memory_allocation,
            trace_gpu_memory_deallocation, trace_gpu_stream_creation,
            trace_gpu_stream_synchronization,
        },
        ivalue::PyIValue,
        memory::variables::variables,
        raw::{
            compare_exchange_deleter, data_ptr, decref, delete_uncounted, from_arena,
            from_borrowed, from_new, from_raw, get_context, get_deleter, into_raw, mutable_get,
            new_uncounted, release_context, set_device, undefined_tensor,
        },
        release::{PyCounters, counters, flush},
        strict::{PyStrictBorrows, strict_borrows},
        swap::PySwap,
        tensor::PyNested,
        view::{to_memoryview, to_numpy},
        wrap::wrap,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        rtorchptr::python::init(py)?;
        super::handle::close_when_collected(&py.get_type::<PyTensorPtr>())?;
        super::handle::close_when_collected(&py.get_type::<PyStoragePtr>())?;
        super::handle::close_when_collected(&py.get_type::<PyDataPtr>())?;
        // PyO3 would make these on first use, under a lock that a forked child could inherit taken.
        py.get_type::<super::view::View>();
        super::shm::prepare(py);
        let modules = py.import("sys")?.getattr("modules")?;
        modules.set_item("rtorchptr.cuda._native", wrap_pymodule!(super::cuda::native)(py))?;
        modules.set_item("rtorchptr.memory._native", wrap_pymodule!(super::memory::native)(py))?;
        modules.set_item("rtorchptr.shm._native", wrap_pymodule!(super::shm::native)(py))?;
        super::table::publish(module)?;
        module.setattr("_TORCH_VERSION", rtorchptr::TORCH_VERSION)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
