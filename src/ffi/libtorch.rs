//! Whether this library fits its process: the libtorch there, and any other copy of this crate.
//!
//! Under another libtorch, its classes have other layouts and our imports may be null. A shim that returns
//! `Result` checks by itself, and one that takes an object of libtorch's comes after a check. Any
//! other that calls libtorch is listed in its file's `entry_points!`.

use std::ffi::CStr;

pub(crate) use bridge::meet;

/// What is wrong and what to do about it, if anything is.
#[inline]
pub(crate) fn mismatch() -> Option<&'static CStr> {
    let message = bridge::libtorch_mismatch();
    // SAFETY: it is a C string that is never freed.
    (!message.is_null()).then(|| unsafe { CStr::from_ptr(message) })
}

/// # Panics
/// If there is a [`mismatch`].
#[inline]
pub(crate) fn require() {
    if let Some(message) = mismatch() {
        panic!("{}", message.to_string_lossy());
    }
}

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {
    unsafe extern "C++" {
        include!("rtorchptr/cpp/meeting.h");

        fn libtorch_mismatch() -> *const c_char;
        /// The table of the first copy of the crate, or `ours` if that is this one or there is a
        /// mismatch. Call it once, before any other shim, and not while another copy does.
        unsafe fn meet(version: i64, ours: usize) -> usize;
    }
}
