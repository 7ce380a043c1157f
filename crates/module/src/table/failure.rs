//! Errors and panics, as the table gives them.

#![expect(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use pyo3::prelude::*;
use rtorchptr::__private::{call_python, cause_of};
use rtorchptr::{Error, Result};
use rtorchptr_types::abi::{Failure, Object, Status, cause};

/// A pointer to this is one to its failure.
#[repr(C)]
struct Owned(Failure, String);

/// Defines entries from bodies that give a `Result`. With a name after the `->`, there is one more
/// argument, which takes the value.
///
/// A body is one `unsafe` block, which leans on the table's rules for that entry.
macro_rules! entries {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $out:ident: $result:ty)? $body:block)*) => {$(
        /// # Safety
        /// The table's rules.
        pub(super) unsafe extern "C" fn $name(
            $($argument: $type,)* $($out: *mut $result)?
        ) -> rtorchptr_types::abi::Status {
            $crate::table::failure::status(|| {
                #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, clippy::redundant_closure_call)]
                // SAFETY: an extension calls each entry by the rules in `abi` (fact 8): its pointers
                // are valid for the call, and `out` has room for the result.
                unsafe {
                    let _value = (|| -> rtorchptr::Result<_> { $body })()?;
                    $($out.write(_value);)?
                }
                Ok(())
            })
        }
    )*};
}
pub(super) use entries;

#[inline(always)]
pub(super) fn status(call: impl FnOnce() -> Result<()>) -> Status {
    let describing = || call().map_or_else(describe, |()| null_mut());
    // The panic hook has reported it.
    let panicked =
        |_| describe(Error::Torch("rtorchptr panicked, which is a bug of its own".into()));
    catch_unwind(AssertUnwindSafe(describing)).unwrap_or_else(panicked)
}

#[cold]
fn describe(error: Error) -> Status {
    let details = match error {
        Error::Python(raised) => {
            // Without the GIL it must be leaked: PyO3 may wrongly think that this thread has it.
            let mut raised = std::mem::ManuallyDrop::new(Some(raised));
            let take = |py: Python<'_>| raised.take().map(|it| it.into_value(py).into_ptr());
            let taken =
                call_python(|| Python::try_attach(take).flatten().ok_or(Error::NoInterpreter));
            let text = "Python raised an exception".into();
            return taken.map_or_else(describe, |it| boxed(cause::PYTHON, [0; 2], text, it.cast()));
        }
        Error::WrongDType { expected, found } => [expected as usize, found as usize],
        Error::OutOfMemory { nbytes } => [nbytes, 0],
        Error::Raised { class, .. } => [class as usize, 0],
        Error::Os { ref source, .. } => [source.raw_os_error().unwrap_or(0) as usize, 0],
        _ => [0; 2],
    };
    boxed(cause_of(&error), details, error.to_string(), null_mut())
}

fn boxed(cause: u32, details: [usize; 2], text: String, exception: *mut Object) -> Status {
    let (message, message_len) = (text.as_ptr(), text.len());
    Box::into_raw(Box::new(Owned(
        Failure { cause, reason: 0, details, message, message_len, exception },
        text,
    )))
    .cast()
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn free(failure: *mut Failure) {
    // SAFETY: it came from `boxed`.
    drop(unsafe { Box::from_raw(failure.cast::<Owned>()) });
}

/// For a code or a flag from a later `rtorchptr-ext`.
#[cold]
pub(super) fn too_new(what: &str) -> Error {
    Error::Unsupported(format!(
        "the extension names a {what} that this rtorchptr does not know. Run `pip install --upgrade rtorchptr`"
    ))
}
