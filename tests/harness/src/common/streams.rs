//! Device memory, streams, and operators that queue work on them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;

use pyo3::prelude::*;
use rtorchptr::cuda::{self, Stream};
use rtorchptr::{
    DType, Device, DeviceRead, DeviceWrite, Dims, Geometry, Item, Result, TensorMut, TensorPtr, op,
    register,
};

/// Bytes at `address`, which `owner` keeps.
#[pyfunction]
pub fn from_device_ptr(
    address: u64,
    len: usize,
    stream: Stream,
    owner: Py<PyAny>,
) -> PyResult<TensorPtr> {
    let geometry = Geometry::contiguous(DType::U8, &[len])?;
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

pub fn register_operators(py: Python<'_>) -> Result<()> {
    register!(py, set_bytes, duplicate, copy_bytes)
}

/// Sets each byte of a contiguous tensor.
#[op("tested::set_bytes_", device = "cuda")]
fn set_bytes(x: TensorMut, value: i64) -> Result<()> {
    let (address, geometry) = cuda::device_ptr_mut(&x)?;
    // SAFETY: that is its signature, and the tensor has so many bytes there.
    unsafe {
        queue(c"cuMemsetD8Async", address, value as u8, &geometry, Stream::current(x.device()?)?)
    }
}

/// A copy of a contiguous tensor.
#[op("tested::duplicate")]
fn duplicate(x: DeviceRead) -> Result<TensorPtr> {
    let copy = TensorPtr::zeros(x.dtype(), x.shape(), x.stream().device())?;
    queue_copy(&<DeviceWrite>::new(&copy)?, &x)?;
    Ok(copy)
}

#[op("tested::copy_bytes_")]
fn copy_bytes(to: DeviceWrite<u8, 1>, source: DeviceRead<u8, 1>) -> Result<()> {
    queue_copy(&to, &source)
}

/// The same as a plain function, which calls `meanwhile` first.
#[pyfunction]
pub fn copy_on_device(
    to: DeviceWrite<u8, 1>,
    source: DeviceRead,
    meanwhile: &Bound<'_, PyAny>,
) -> PyResult<()> {
    meanwhile.call0()?;
    Ok(queue_copy(&to, &source)?)
}

fn queue_copy<T: Item, U: Item, const N: usize, const M: usize>(
    to: &DeviceWrite<T, N>,
    from: &DeviceRead<U, M>,
) -> Result<()> {
    let geometry = Geometry::contiguous(from.dtype(), from.shape())?;
    assert!(to.is_contiguous() && from.is_contiguous());
    assert_eq!((to.dtype(), to.numel()), (from.dtype(), from.numel()));
    // SAFETY: that is its signature, and each has so many bytes there.
    unsafe { queue(c"cuMemcpyAsync", to.address(), from.address(), &geometry, to.stream()) }
}

/// Makes a call of the driver's on a stream, as a kernel would be launched.
///
/// # Safety
/// It takes `to`, `from`, a number of bytes and a stream, and is sound with those of `geometry`.
unsafe fn queue<T>(name: &CStr, to: u64, from: T, geometry: &Geometry, on: Stream) -> Result<()> {
    type Call<T> = unsafe extern "C" fn(u64, T, usize, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn dlopen(library: *const c_char, flags: c_int) -> *mut c_void;
        fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    }
    const RTLD_LAZY: c_int = 1;
    let stream = on.as_raw()?;
    // SAFETY: the caller's promise.
    let status = unsafe {
        let found = dlsym(dlopen(c"libcuda.so.1".as_ptr(), RTLD_LAZY), name.as_ptr());
        let call =
            mem::transmute::<*mut c_void, Option<Call<T>>>(found).expect("the driver has it");
        call(to, from, geometry.byte_range().len(), stream)
    };
    assert_eq!(status, 0, "{name:?} failed");
    Ok(())
}
