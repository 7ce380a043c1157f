//! `c10::DataPtr`, taken apart so that it crosses by value.

use std::ffi::c_void;
use std::ptr;

use super::device::Device;

pub(crate) use bridge::*;

/// What frees a [`DataPtr`](crate::DataPtr). It is called once, with the context, on any thread.
#[doc(alias = "DeleterFnPtr")]
pub type Deleter = unsafe extern "C" fn(context: *mut c_void);

/// The fields of a `c10::DataPtr`. The function that takes or gives one says whether it owns them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RawDataPtr {
    pub(crate) data: *mut u8,
    pub(crate) context: *mut c_void,
    pub(crate) deleter: Option<Deleter>,
    pub(crate) device: Device,
}

const _: () = assert!(size_of::<RawDataPtr>() == 32);

// SAFETY: `cpp/data_ptr.h` declares the same fields in the same order.
unsafe impl cxx::ExternType for RawDataPtr {
    type Id = cxx::type_id!("rtorchptr::RawDataPtr");
    type Kind = cxx::kind::Trivial;
}

impl RawDataPtr {
    pub(crate) const EMPTY: Self = Self {
        data: ptr::null_mut(),
        context: ptr::null_mut(),
        deleter: None,
        device: Device::CPU,
    };

    /// No bytes, only something to release.
    pub(crate) fn releasing(context: *mut c_void, deleter: Deleter) -> Self {
        Self { context, deleter: Some(deleter), ..Self::EMPTY }
    }

    /// c10 does not call a deleter on a null context.
    pub(crate) fn owns(&self) -> bool {
        self.deleter.is_some() && !self.context.is_null()
    }

    pub(crate) fn has_deleter(&self, deleter: Deleter) -> bool {
        self.deleter.is_some_and(|own| ptr::fn_addr_eq(own, deleter))
    }
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/data_ptr.h");

        type RawDataPtr = super::RawDataPtr;
        type Void = crate::ffi::Void;

        /// `raw` must own something. An exception leaves its message. This needs no libtorch.
        unsafe fn run_deleter(raw: RawDataPtr, thrown: &mut String);
        fn allocate_on_cpu(nbytes: usize) -> Result<RawDataPtr>;
        fn is_from_cpu_allocator(bytes: RawDataPtr) -> bool;
        /// Borrowed from `bytes`, which have not been released, or null.
        unsafe fn numpy_array_behind(bytes: RawDataPtr) -> *mut Void;

        unsafe fn fill_bytes(to: *mut u8, value: u8, count: usize);
        unsafe fn compare_bytes(a: *const u8, b: *const u8, count: usize) -> i32;
        /// The two may overlap.
        unsafe fn copy_bytes(to: *mut u8, from: *const u8, count: usize);
    }
}
