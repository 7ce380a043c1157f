//! What a user's extension would do with the crate, for the Python tests to drive.
//!
//! It is a second copy of the crate beside the package's own, as such an extension is.

mod cuda;
mod device;
mod driver;
mod gpu;
mod guards;
mod owners;
mod threads;

#[pyo3::pymodule]
mod harness {
    use pyo3::prelude::*;
    use rtorchptr::{Dims, TensorPtr, TensorRef};

    #[pymodule_export]
    use super::{
        cuda::{Kinds, current_stream, from_device_ptr, pinned_buffer, through_dlpack},
        device::{
            begin_capture, end_capture, hook_storages, hooked_sizes, register_device, trace_all,
        },
        gpu::Controls,
        guards::{
            Held, axpy, bytes_by_row, every_way, fill_each, fill_untracked, in_mode, into_bytes,
            matmul, read, returns_without_the_gil, serve, softmax_, write,
        },
        owners::{Batches, call, owned, panicking, shared},
        threads::{Churn, Sink, drop_while_holding_the_gil, read_during, upgrade_on_thread},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        rtorchptr::python::init(module.py())
    }

    /// The sizes before and after `callback`, through one borrow.
    #[pyfunction]
    fn sizes_around(tensor: TensorRef<'_>, callback: Bound<'_, PyAny>) -> PyResult<(Dims, Dims)> {
        let before = tensor.sizes()?;
        callback.call0()?;
        Ok((before, tensor.sizes()?))
    }

    #[pyfunction]
    fn to_list(tensor: TensorRef<'_>) -> PyResult<Vec<f32>> {
        Ok(tensor.to_vec()?)
    }

    #[pyfunction]
    fn to_bytes(tensor: TensorRef<'_>) -> PyResult<Vec<u8>> {
        Ok(tensor.to_vec()?)
    }

    #[pyfunction]
    fn overwrite(tensor: TensorRef<'_>, values: Vec<f32>) -> PyResult<()> {
        Ok(tensor.copy_from(&values)?)
    }

    #[pyfunction]
    fn sum_in_place(tensor: TensorRef<'_>) -> PyResult<f32> {
        // SAFETY: the tests pass initialised tensors that no other thread has.
        Ok(unsafe { tensor.as_slice::<f32>() }?.iter().sum())
    }

    #[pyfunction]
    fn take_unique(tensor: TensorPtr) -> PyResult<Vec<f32>> {
        Ok(tensor.try_into_unique()?.to_vec())
    }
}
