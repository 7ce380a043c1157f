//! What every call of the table needs first.

#![expect(unsafe_code)]

use crate::ffi::{cpython, interpreter as ffi};
use crate::runtime::gil;
use crate::{Error, Result};

/// Runs `call` with the GIL held and torch imported, which is what the bridge needs.
pub(super) fn enter<R>(call: impl FnOnce() -> Result<R>) -> Result<R> {
    let api = cpython::running().ok_or(Error::NoInterpreter)?;
    gil::call_python(|| {
        // SAFETY: we hold the GIL. Both results are borrowed.
        let torch = unsafe { (api.dict_item)((api.modules)(), c"torch._tensor".as_ptr()) };
        if torch.is_null() { Err(Error::NoInterpreter) } else { call() }
    })
}

pub(super) fn dispatch_key(name: &str) -> Result<u16> {
    ffi::dispatch_key(name)
        .map_err(|_| Error::Invalid(format!("{name:?} is not a dispatch key, as \"CPU\" is")))
}
