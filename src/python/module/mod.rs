//! `rtorchptr._native`, the module behind the Python package.

mod arguments;
mod data_ptr;
mod handle;
mod maybe_owned;
mod raw;
mod release;
mod source;
mod storage;
mod tensor;
mod view;
mod wrap;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        data_ptr::{PyDataPtr, PyDataPtrInfo},
        maybe_owned::PyMaybeOwned,
        raw::{
            compare_exchange_deleter, data_ptr, delete_uncounted, from_arena, from_borrowed,
            from_new, from_raw, get_context, get_deleter, into_raw, mutable_get, new_uncounted,
            release_context, set_device,
        },
        release::{PyCounters, counters, flush},
        storage::{PyStoragePtr, PyWeakStoragePtr},
        tensor::{PyTensorPtr, PyWeakTensorPtr},
        view::{to_memoryview, to_numpy},
        wrap::wrap,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let py = module.py();
        crate::python::init(py)?;
        super::handle::close_when_collected(&py.get_type::<PyTensorPtr>())?;
        super::handle::close_when_collected(&py.get_type::<PyStoragePtr>())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
