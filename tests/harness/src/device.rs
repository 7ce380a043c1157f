//! The test device: PrivateUse1, over an allocator written in Rust. Use it only in a subprocess.

use std::ffi::c_void;
use std::sync::{Mutex, Once};

use pyo3::prelude::*;
use rtorchptr::{Allocator, AllocatorRef, Buffer, DataPtr, Device, Result, StorageCreate};

unsafe extern "C" {
    fn register_test_device(allocator: *mut c_void);
    safe fn test_device_current() -> i8;
    safe fn test_device_begin_capture();
    safe fn test_device_end_capture();
    safe fn test_device_trace_all(event: usize, stream: usize, address: usize);
}

struct HostBacked;

// SAFETY: it uses no tensor or storage, and its memory is the host's.
unsafe impl Allocator for HostBacked {
    fn allocate(&self, nbytes: usize) -> Result<DataPtr> {
        let mut bytes = DataPtr::from_owner(Buffer::<u8>::zeroed(nbytes)?);
        let device = format!("privateuseone:{}", test_device_current()).parse()?;
        // SAFETY: host addresses are what this device uses.
        unsafe { bytes.set_device(device) };
        Ok(bytes)
    }
}

/// Returns the device.
#[pyfunction]
pub fn register_device() -> PyResult<Device> {
    static ONCE: Once = Once::new();
    let device = "privateuseone:0".parse()?;
    // SAFETY: the allocator lives for ever, and no other thread uses torch yet.
    ONCE.call_once(|| unsafe { register_test_device(AllocatorRef::new(HostBacked).as_ptr()) });
    Ok(device)
}

/// Captures the current stream, as `torch.cuda.CUDAGraph` does.
#[pyfunction]
pub fn begin_capture(py: Python<'_>) {
    py.detach(|| test_device_begin_capture());
}

#[pyfunction]
pub fn end_capture() {
    test_device_end_capture();
}

#[pyfunction]
pub fn trace_all(event: usize, stream: usize, address: usize) {
    test_device_trace_all(event, stream, address);
}

static SIZES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Sets a storage hook that notes each size, and panics at 13.
#[pyfunction]
pub fn hook_storages(device: Device) -> PyResult<()> {
    Ok(StorageCreate::set(device, |request| {
        assert_ne!(request.nbytes(), 13, "that size is unlucky");
        SIZES.lock().unwrap().push(request.nbytes());
        request.build()
    })?)
}

#[pyfunction]
pub fn hooked_sizes() -> Vec<usize> {
    SIZES.lock().unwrap().clone()
}
