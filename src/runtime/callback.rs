//! Users' code that libtorch calls, and how its errors get back out through C++.

use std::cell::Cell;
use std::pin::Pin;

pub(crate) use rtorchptr_types::contain_panic;

use crate::ffi::allocator::Failure;
use crate::{Error, Result};

thread_local! {
    /// Inside `keeping_errors`, the error of the last callback that failed.
    static KEPT: Cell<Option<Option<Error>>> = const { Cell::new(None) };
}

/// Runs `callback`. If it fails or panics, C++ is told to throw an exception with its message.
pub(crate) fn run<T>(
    what: &str,
    failure: Pin<&mut Failure>,
    callback: impl FnOnce() -> Result<T>,
) -> Option<T> {
    let panicked = || Err(Error::Invalid(format!("{what} panicked")));
    let error = match contain_panic(callback).unwrap_or_else(panicked) {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    *failure.get_mut() = Failure {
        message: format!("{what} failed: {error}"),
        out_of_memory: matches!(error, Error::OutOfMemory { .. }),
    };
    KEPT.try_with(|kept| kept.set(kept.take().map(|_| Some(error)))).ok();
    None
}

/// Makes a call into libtorch. If a callback makes it fail, gives that callback's own error.
pub(crate) fn keeping_errors<T>(call: impl FnOnce() -> Result<T, cxx::Exception>) -> Result<T> {
    let outer = KEPT.replace(Some(None));
    let result = call();
    let kept = KEPT.replace(outer).flatten();
    result.map_err(|exception| kept.unwrap_or_else(|| exception.into()))
}
