//! New tensors.

#![expect(unsafe_code)]

use std::ffi::c_void;

use rtorchptr::__private::{Twin, flagged};
use rtorchptr::cuda::Stream;
use rtorchptr::{DataPtr, Device, TensorPtr};
use rtorchptr_types::GeometryRef;
use rtorchptr_types::abi::{self, Memory, Tensor};

use super::failure::{entries, too_new};
use super::values::{geometry, give};

/// An extension's owner.
struct Owner(unsafe extern "C" fn(*mut c_void), *mut c_void);

// SAFETY: by the table's rules it may be freed on any thread.
unsafe impl Send for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: we own that call. A `DataPtr` drops its owner as the table's rules say.
        unsafe { (self.0)(self.1) }
    }
}

entries! {
    fn from_memory(
        memory: *const Memory,
        raw: *const GeometryRef<'_>,
        offset: usize,
        stream: *const abi::Stream
    ) -> out: *mut Tensor {
        let Memory { data, nbytes, free, context, flags } = memory.read();
        let stream = stream.as_ref().map(|&record| Stream::of(record));
        let device = stream.map_or(Device::CPU, Stream::device);
        let bytes = DataPtr::from_foreign(data, nbytes, device, Owner(free, context));
        if flags & !(Memory::READ_ONLY | Memory::EXCLUSIVE | Memory::NEEDS_NO_GIL) != 0 {
            return Err(too_new("flag"));
        }
        let mut bytes = flagged(bytes, flags);
        if let Some(stream) = stream {
            bytes = bytes.used_on(stream)?;
        }
        TensorPtr::from_data_ptr(bytes, &geometry(&*raw)?.with_offset(offset)?).map(give)
    }

    fn allocate(raw: *const GeometryRef<'_>, device: abi::Device, zeroed: bool) -> out: *mut Tensor {
        let (geometry, device) = (geometry(&*raw)?, Device::of(device));
        let make = if zeroed { TensorPtr::zeros } else { TensorPtr::empty };
        make(geometry.dtype(), geometry.shape(), device).map(give)
    }
}
