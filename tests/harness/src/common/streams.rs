//! Device memory and streams, for the test device.

use pyo3::prelude::*;
use rtorchptr::cuda::{self, Stream};
use rtorchptr::{DType, Device, Dims, Geometry, TensorPtr};

/// Floats at `address`, which `owner` keeps.
#[pyfunction]
pub fn from_device_ptr(
    address: u64,
    len: usize,
    stream: Stream,
    owner: Py<PyAny>,
) -> PyResult<TensorPtr> {
    let geometry = Geometry::contiguous(DType::F32, &[len])?;
    // SAFETY: the tests pass such an owner.
    Ok(unsafe { TensorPtr::from_device_ptr(address, &geometry, stream, owner) }?)
}

#[pyfunction]
pub fn current_stream(device: Device) -> PyResult<usize> {
    Ok(Stream::current(device)?.as_raw()?.addr())
}

#[pyfunction]
pub fn device_ptr(tensor: TensorPtr, writes: bool) -> PyResult<(u64, DType, Dims, Dims, usize)> {
    let (address, found) =
        if writes { cuda::device_ptr_mut(&tensor) } else { cuda::device_ptr(&tensor) }?;
    Ok((address, found.dtype(), found.shape().into(), found.strides().into(), found.offset()))
}

#[pyfunction]
pub fn record_stream(tensor: TensorPtr, stream: Stream) -> PyResult<()> {
    Ok(cuda::record_stream(&tensor, stream)?)
}

/// Makes `stream` wait for `other`, or else waits for it.
#[pyfunction]
pub fn wait(stream: Stream, other: Option<Stream>) -> PyResult<()> {
    Ok(other.map_or_else(|| stream.synchronize(), |other| stream.wait_for(other))?)
}
