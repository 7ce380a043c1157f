//! The running interpreter's `PyInterpreterVTable`: the calls that libtorch makes into Python.
//!
//! Each function takes the GIL, from any thread, and checks first what libtorch would only assert.
//!
//! # Errors
//! With no interpreter, before torch is imported and once Python is exiting, each gives
//! [`Error::NoInterpreter`](crate::Error::NoInterpreter). With the `python` feature, an exception raised inside a call comes back
//! as itself, in `Error::Python`.
//!
//! ```
//! assert!(matches!(rtorchptr::interpreter::name(), Err(rtorchptr::Error::NoInterpreter)));
//! ```

pub(crate) mod dispatch;
mod entry;
mod query;
mod trace;

use std::ffi::c_void;

pub use dispatch::{dispatch, python_dispatcher, python_op_registration_trampoline};
pub use query::{
    MemoryFormat, SymInt, detach, device, dim, is_contiguous, is_non_overlapping_and_dense,
    is_strides_like, layout, sizes, strides, sym_numel, sym_sizes, sym_storage_offset, sym_strides,
};
pub use trace::*;

use self::entry::enter;
use crate::ffi::interpreter as ffi;
use crate::{Result, TensorImpl};

/// What the interpreter calls itself.
#[expect(unsafe_code)]
pub fn name() -> Result<String> {
    // SAFETY: `enter` provides what the bridge needs.
    enter(|| Ok(unsafe { ffi::interpreter_name() }?))
}

/// Gives up a reference to a Python object.
///
/// # Safety
/// `object` is a `PyObject*`, and the caller owns that reference. After an error it still does.
#[expect(unsafe_code)]
pub unsafe fn decref(object: *mut c_void) -> Result<()> {
    // SAFETY: the caller gives up a reference to `object`, and `enter` provides what the bridge needs.
    enter(|| Ok(unsafe { ffi::interpreter_decref(object.cast()) }?))
}

/// Removes the hooks that `Tensor.register_hook` has put on `tensor`.
#[expect(unsafe_code)]
pub fn reset_backward_hooks(tensor: &TensorImpl) -> Result<()> {
    // SAFETY: `enter` provides what the bridge needs.
    enter(|| Ok(unsafe { ffi::interpreter_reset_backward_hooks(tensor) }?))
}

/// Calls `callback` with the name of a dispatch key, as the dispatcher does for a missing kernel.
#[cfg(feature = "python")]
#[doc(alias = "reportErrorCallback")]
#[expect(unsafe_code)]
pub fn report_error_callback(callback: &pyo3::Bound<'_, pyo3::PyAny>, key: &str) -> Result<()> {
    let key = entry::dispatch_key(key)?;
    // SAFETY: `callback` is a live object, and `enter` provides the rest.
    enter(|| Ok(unsafe { ffi::interpreter_report_error(callback.as_ptr().cast(), key) }?))
}
