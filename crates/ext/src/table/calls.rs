//! Results, errors and callbacks, as Rust has them.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{io, ptr, slice};

use pyo3::prelude::*;
use rtorchptr_types::DType;
use rtorchptr_types::abi::{Failure, Sink, Status, cause};

use super::find::{found, get};
use crate::{Error, ErrorClass, Result};

/// # Safety
/// `status` is fresh from an entry.
#[inline]
pub(crate) unsafe fn outcome(status: Status) -> Result<()> {
    // SAFETY: a status that is not null is a failure, which the entry has handed over.
    if status.is_null() { Ok(()) } else { Err(unsafe { take_failure(status) }) }
}

/// Calls an entry that has a result.
///
/// # Safety
/// `entry` gives the status of one, which has written that result on success.
#[inline]
pub(crate) unsafe fn give<T>(entry: impl FnOnce(*mut T) -> Status) -> Result<T> {
    let mut result = MaybeUninit::uninit();
    // SAFETY: the status is fresh, and `assume_init` runs only on success, when the entry has written.
    unsafe { outcome(entry(result.as_mut_ptr())).map(|()| result.assume_init()) }
}

/// Calls an entry that has a sink, and gives what `keep` makes of the values. That must not panic.
pub(crate) fn collect<T, R>(
    keep: fn(&[T]) -> R,
    entry: impl FnOnce(Sink<T>) -> Result<()>,
) -> Result<R> {
    type State<T, R> = (fn(&[T]) -> R, Option<R>);
    /// # Safety
    /// The table's rules for a sink, whose context is a `State`.
    unsafe extern "C" fn accept<T, R>(context: *mut c_void, values: *const T, len: usize) {
        // SAFETY: the context is the `state` below, which outlives the entry, and the values are a
        // slice.
        let ((keep, kept), values) =
            unsafe { (&mut *context.cast::<State<T, R>>(), slice::from_raw_parts(values, len)) };
        *kept = Some(keep(values));
    }
    let mut state: State<T, R> = (keep, None);
    entry(Sink { accept: accept::<T, R>, context: (&raw mut state).cast() })?;
    Ok(state.1.expect("an entry that succeeds has called its sink"))
}

/// See [`python::attach`](crate::python::attach).
pub(crate) fn attach<R>(f: impl FnOnce(Python<'_>) -> R) -> Result<R> {
    /// # Safety
    /// `context` is a `&mut &mut dyn FnMut()`.
    unsafe extern "C" fn call(context: *mut c_void) {
        // SAFETY: the context is the `once` below, which outlives the entry that calls this.
        unsafe { (*context.cast::<&mut dyn FnMut()>())() }
    }
    let (mut f, mut result) = (Some(f), None);
    let mut once: &mut dyn FnMut() = &mut || {
        result = Some(catch_unwind(AssertUnwindSafe(|| Python::try_attach(f.take()?))));
    };
    // SAFETY: the context is as `call` needs it, and nothing unwinds out of that.
    unsafe { outcome((get()?.attach)(call, ptr::from_mut(&mut once).cast())) }?;
    result
        .and_then(|caught| caught.unwrap_or_else(|panic| resume_unwind(panic)))
        .ok_or(Error::NoInterpreter)
}

/// # Safety
/// The caller owns `failure`.
#[cold]
unsafe fn take_failure(failure: *mut Failure) -> Error {
    // SAFETY: the caller's promise. The message is copied before it is freed.
    let (Failure { cause, details, exception, .. }, message) = unsafe {
        let fields = failure.read();
        let message = slice::from_raw_parts(fields.message, fields.message_len);
        let message = String::from_utf8_lossy(message).into_owned();
        (found().free_failure)(failure);
        (fields, message)
    };
    match cause {
        cause::INVALID => Error::Invalid(message),
        cause::WRONG_KIND => Error::WrongKind(message),
        cause::WRONG_DTYPE => match details.map(DType::from_wide_code) {
            [Some(expected), Some(found)] => Error::WrongDType { expected, found },
            _ => Error::WrongKind(message),
        },
        cause::BORROWED => Error::Borrowed,
        cause::OUT_OF_MEMORY => Error::OutOfMemory { nbytes: details[0] },
        cause::NO_INTERPRETER => Error::NoInterpreter,
        cause::PYTHON => {
            let take = |py: Python<'_>| {
                // SAFETY: the failure handed this reference over.
                PyErr::from_value(unsafe { Bound::from_owned_ptr(py, exception.cast()) })
            };
            attach(take).map_or_else(|error| error, Error::Python)
        }
        cause::TIMED_OUT => Error::TimedOut(message),
        cause::UNSUPPORTED => Error::Unsupported(message),
        cause::DEVICE_UNAVAILABLE => Error::DeviceUnavailable(message),
        cause::OS => Error::Os(io::Error::new(
            io::Error::from_raw_os_error(details[0] as i32).kind(),
            message,
        )),
        cause::RAISED => match ErrorClass::from_code(details[0]) {
            Some(class) => Error::Raised { class, message },
            None => Error::Torch(message),
        },
        _ => Error::Torch(message),
    }
}
