//! What a user's extension would do with the crate, for the Python tests to drive.
//!
//! It is a second copy of the crate beside the package's own, as such an extension is.

mod common;
mod cuda;
#[cfg(feature = "device")]
mod device;

fn storage_of(tensor: &rtorchptr::TensorPtr) -> Option<rtorchptr::StoragePtr> {
    tensor.storage().ok()
}

#[pyo3::pymodule(gil_used = true)]
mod harness {
    use pyo3::prelude::*;
    use rtorchptr::{TensorPtr, TensorRef};

    #[pymodule_export]
    use super::cuda::{Kinds, pinned_buffer, pinned_from_a_pool, through_dlpack};
    #[cfg(feature = "device")]
    #[pymodule_export]
    use super::device::{hook_storages, hooked_sizes, register_device};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        rtorchptr::python::init(module.py())?;
        super::common::add_to(module)
    }

    #[pyfunction]
    fn sum_in_place(tensor: TensorRef<'_>) -> PyResult<f32> {
        // SAFETY: the tests pass initialised tensors that no other thread has.
        Ok(unsafe { tensor.as_slice::<f32>() }?.iter().sum())
    }

    #[pyfunction]
    fn contiguous(tensor: TensorPtr) -> PyResult<TensorPtr> {
        Ok(tensor.expect_contiguous()?.into_owned())
    }

    #[pyfunction]
    fn take_unique(tensor: TensorPtr) -> PyResult<Vec<f32>> {
        Ok(tensor.try_into_unique()?.to_vec())
    }
}
