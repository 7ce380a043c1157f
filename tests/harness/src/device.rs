//! The test device: PrivateUse1, the only one that takes a storage hook. Use it in a subprocess.

use std::ffi::c_void;
use std::sync::{Mutex, Once};

use pyo3::prelude::*;
use rtorchptr::{Allocator, AllocatorRef, Buffer, DataPtr, Device, Result, StorageCreate};

unsafe extern "C" {
    fn register_test_device(allocator: *mut c_void);
}

const NAME: &str = "privateuseone:0";

struct HostBacked;

// SAFETY: it uses no tensor or storage, and its memory is the host's.
unsafe impl Allocator for HostBacked {
    fn allocate(&self, nbytes: usize) -> Result<DataPtr> {
        let mut bytes = DataPtr::from_owner(Buffer::<u8>::zeroed(nbytes)?);
        // SAFETY: host addresses are what this device uses.
        unsafe { bytes.set_device(NAME.parse()?) };
        Ok(bytes)
    }
}

/// Returns the device.
#[pyfunction]
pub fn register_device() -> PyResult<Device> {
    static ONCE: Once = Once::new();
    let device = NAME.parse()?;
    // SAFETY: the allocator lives for ever, and no other thread uses torch yet.
    ONCE.call_once(|| unsafe { register_test_device(AllocatorRef::new(HostBacked).as_ptr()) });
    Ok(device)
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
