//! The structs of Arrow's C data interface, each released when it is dropped.

#![expect(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use bytemuck::Zeroable;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

#[repr(C)]
pub(crate) struct Schema {
    pub(crate) format: *const c_char,
    pub(crate) name: *const c_char,
    pub(crate) metadata: *const u8,
    pub(crate) flags: i64,
    pub(crate) n_children: i64,
    pub(crate) children: *const *const Schema,
    pub(crate) dictionary: *const Schema,
    pub(crate) release: Option<unsafe extern "C" fn(*mut Self)>,
    pub(crate) private_data: *mut c_void,
}

#[repr(C)]
pub(crate) struct Array {
    pub(crate) length: i64,
    pub(crate) null_count: i64,
    pub(crate) offset: i64,
    pub(crate) n_buffers: i64,
    pub(crate) n_children: i64,
    pub(crate) buffers: *const *const u8,
    pub(crate) children: *const *const Array,
    pub(crate) dictionary: *const Array,
    pub(crate) release: Option<unsafe extern "C" fn(*mut Self)>,
    pub(crate) private_data: *mut c_void,
}

#[repr(C)]
pub(crate) struct ArrayStream {
    pub(crate) get_schema: Option<unsafe extern "C" fn(*mut Self, *mut Schema) -> c_int>,
    pub(crate) get_next: Option<unsafe extern "C" fn(*mut Self, *mut Array) -> c_int>,
    pub(crate) get_last_error: Option<unsafe extern "C" fn(*mut Self) -> *const c_char>,
    pub(crate) release: Option<unsafe extern "C" fn(*mut Self)>,
    pub(crate) private_data: *mut c_void,
}

// SAFETY: the interface lets a consumer release an array on any thread.
unsafe impl Send for Array {}
// SAFETY: as for `Array`.
unsafe impl Send for Schema {}
// SAFETY: a stream may be called from any thread, one at a time.
unsafe impl Send for ArrayStream {}

macro_rules! released_on_drop {
    ($($type:ident in $capsule:literal),*) => {$(
        // SAFETY: all zeros is how the interface marks one that has been released.
        unsafe impl Zeroable for $type {}

        impl Drop for $type {
            fn drop(&mut self) {
                if let Some(release) = self.release {
                    // SAFETY: we own it, and it has not been released.
                    unsafe { release(self) }
                }
            }
        }

        impl $type {
            /// Moves it out of its capsule.
            pub(crate) fn take(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
                let place = capsule.cast::<PyCapsule>()?.pointer_checked(Some($capsule))?;
                // SAFETY: a capsule of that name holds one, which a consumer may move.
                let taken = unsafe { place.cast().replace(Self::zeroed()) };
                taken.release.is_some().then_some(taken).ok_or_else(|| malformed("has been used already"))
            }
        }
    )*};
}
released_on_drop!(Schema in c"arrow_schema", Array in c"arrow_array", ArrayStream in c"arrow_array_stream");

pub(crate) fn malformed(fault: &str) -> PyErr {
    PyValueError::new_err(format!("the Arrow array {fault}"))
}
