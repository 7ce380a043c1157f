//! New tensors, from torch's own allocators.

#![expect(unsafe_code)]

use crate::ffi::libtorch;
use crate::ffi::variable::tensor_allocate;
use crate::runtime::shutdown;
use crate::{AllocatorRef, DType, Device, Error, Geometry, Result, TensorPtr};

impl TensorPtr {
    /// A contiguous tensor of zeros, as `torch.zeros` would make it.
    ///
    /// ```
    /// use rtorchptr::{DType, Device, TensorPtr};
    ///
    /// let out = TensorPtr::zeros(DType::I32, &[3], Device::CPU)?;
    /// out.write::<i32>()?[[1]] = 7;
    /// assert_eq!(out.to_vec::<i32>()?, [0, 7, 0]);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the size overflows or cannot be allocated, the dtype is quantized, or there is no such device.
    pub fn zeros(dtype: DType, shape: &[usize], device: Device) -> Result<Self> {
        allocate(dtype, shape, device, true)
    }

    /// As [`zeros`](Self::zeros), but not initialised.
    ///
    /// # Errors
    /// As for [`zeros`](Self::zeros).
    ///
    /// # Safety
    /// Every element is written before it is read, and before a guard is taken.
    pub unsafe fn empty(dtype: DType, shape: &[usize], device: Device) -> Result<Self> {
        allocate(dtype, shape, device, false)
    }
}

fn allocate(dtype: DType, shape: &[usize], device: Device, zeroed: bool) -> Result<TensorPtr> {
    let nbytes = Geometry::contiguous(dtype, shape)?.byte_range().end;
    if dtype.is_quantized() {
        return Err(Error::Quantized { dtype });
    }
    if device.has_streams() {
        device.start()?;
    }
    // A dispatch mode or a memory tracker may take the GIL.
    let make = || Ok(tensor_allocate(dtype as i8, shape, device, zeroed)?);
    match shutdown::postpone(make).unwrap_or(Err(Error::NoInterpreter)) {
        // SAFETY: the bridge hands its reference over.
        Ok(raw) => unsafe { TensorPtr::from_raw(raw) }.ok_or(Error::Undefined),
        // The CPU's allocator throws no class of its own, so ask it again.
        Err(Error::Torch(_)) if device.is_cpu() && is_short_of(nbytes) => {
            Err(Error::OutOfMemory { nbytes })
        }
        Err(error) => Err(error),
    }
}

fn is_short_of(nbytes: usize) -> bool {
    libtorch::mismatch().is_none()
        && matches!(
            AllocatorRef::of(Device::CPU).and_then(|it| it.allocate(nbytes)),
            Err(Error::OutOfMemory { .. })
        )
}
