//! `c10::intrusive_ptr_target`, the base class that holds the counts.

use std::sync::atomic::AtomicU64;

pub(crate) use bridge::*;

/// The base class, field for field. `cpp/counted.h` asserts the layout.
#[repr(C)]
pub struct Target {
    vtable: *const (),
    pub(crate) counts: AtomicU64,
}

// SAFETY: the type is opaque to cxx, so it only ever crosses by pointer.
unsafe impl cxx::ExternType for Target {
    type Id = cxx::type_id!("rtorchptr::Target");
    type Kind = cxx::kind::Opaque;
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/counted.h");

        type Target = super::Target;

        /// Takes the GIL if the count goes from 1 to 2 on an object that has a Python object.
        unsafe fn retain(target: *mut Target);
        /// May take the GIL, and may run any destructor.
        unsafe fn release(target: *mut Target);
        unsafe fn release_weak(target: *mut Target);
        unsafe fn steal_from_new(target: *mut Target);
        unsafe fn adapt_non_heap_allocated(target: *mut Target, expected_decrefs: u32);
    }
}
