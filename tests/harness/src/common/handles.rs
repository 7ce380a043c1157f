//! Arguments, metadata and copies.

use pyo3::prelude::*;
use rtorchptr::{DType, Device, Dims, TensorPtr, TensorRef};

/// The sizes before and after `callback`, through one borrow.
#[pyfunction]
pub fn sizes_around(tensor: TensorRef<'_>, callback: Bound<'_, PyAny>) -> PyResult<(Dims, Dims)> {
    let before = tensor.sizes()?;
    callback.call0()?;
    Ok((before, tensor.sizes()?))
}

#[pyfunction]
pub fn to_list(tensor: TensorRef<'_>) -> PyResult<Vec<f32>> {
    Ok(tensor.to_vec()?)
}

#[pyfunction]
pub fn to_bytes(tensor: TensorRef<'_>) -> PyResult<Vec<u8>> {
    Ok(tensor.to_vec()?)
}

#[pyfunction]
pub fn overwrite(tensor: TensorRef<'_>, values: Vec<f32>) -> PyResult<()> {
    Ok(tensor.copy_from(&values)?)
}

/// Everything that a tensor says about itself, asked of the argument and then of a handle.
#[pyfunction]
pub fn describe<'py>(py: Python<'py>, tensor: TensorRef<'_>) -> PyResult<[Bound<'py, PyAny>; 2]> {
    macro_rules! ask {
        ($t:expr) => {{
            let place = ($t.storage_offset()?, $t.data_address()?, $t.device()?);
            let shape = ($t.sizes()?, $t.strides()?, $t.dim()?, $t.numel()?, $t.is_contiguous()?);
            let kind =
                ($t.dtype()?, $t.layout()?, $t.is_nested(), $t.requires_grad(), $t.version()?);
            (place, shape, kind).into_pyobject(py)?.into_any()
        }};
    }
    let handle = tensor.to_owned();
    Ok([ask!(tensor), ask!(handle)])
}

/// The strong and the weak count as references come and go, and then whether the tensor has expired.
#[pyfunction]
pub fn count_references() -> PyResult<(Vec<[usize; 2]>, bool)> {
    let tensor = TensorPtr::from_owner([0u8], &[])?;
    let weak = tensor.downgrade();
    let count = || [weak.use_count(), weak.weak_use_count()];
    let mut counts = vec![count()];
    let more = (tensor.clone(), weak.upgrade(), weak.clone());
    assert!(more.1.as_ref() == Some(&tensor) && more.2.address() == tensor.address());
    counts.push([tensor.use_count(), tensor.weak_use_count()]);
    drop((more, tensor));
    counts.push(count());
    Ok((counts, weak.is_expired() && weak.upgrade().is_none()))
}

#[pyfunction]
pub fn zeros(dtype: DType, shape: Vec<usize>, device: Device) -> PyResult<TensorPtr> {
    Ok(TensorPtr::zeros(dtype, &shape, device)?)
}

/// The owners that are alive, after a flush.
#[pyfunction]
pub fn live_owners() -> PyResult<u64> {
    rtorchptr::flush()?;
    let counters = rtorchptr::counters();
    Ok(counters.owners_made - counters.owners_released)
}

#[pyfunction]
pub fn overwrite_complex(tensor: TensorRef<'_>, real: f32) -> rtorchptr::Result<()> {
    tensor.copy_from(&vec![rtorchptr::num_complex::Complex::new(real, 0.); tensor.numel()?])
}
