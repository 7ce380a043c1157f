//! Calling the dispatcher.

#![expect(unsafe_code)]

use std::{fmt, slice};

use cxx::UniquePtr;
use rtorchptr_types::abi::{Sink, Value};

use super::allowed;
use crate::access::operands::Operands;
use crate::ffi::Void;
use crate::ffi::op_call::{self as ffi, outcome};
use crate::runtime::dispatcher;
use crate::runtime::{gil, shutdown};
use crate::{Error, ErrorClass, Result};

/// The overloads that a name stands for.
pub struct Overloads {
    found: UniquePtr<ffi::Overloads>,
    name: String,
    /// For each, whether a safe call may run it.
    allowed: Vec<bool>,
}

impl Overloads {
    /// See `Op::find`.
    pub fn find(whole: &str) -> Result<Self> {
        let (name, overload) =
            whole.split_once('.').map_or((whole, None), |(name, it)| (name, Some(it)));
        let exactly = overload.filter(|&it| it != "default").unwrap_or("");
        let found = dispatcher::locked(|| ffi::op_find(name, exactly, overload.is_none()))?;
        let Some(all) = found.as_ref() else {
            return Err(Error::UnknownOperator { name: whole.into(), advice: advice(name)? });
        };
        let is_ours = ffi::op_is_ours(all);
        let is_allowed = |it: &String| is_ours || allowed::is_allowed(name, it);
        let allowed = ffi::op_overload_names(all)?.iter().map(is_allowed).collect();
        Ok(Self { found, name: whole.into(), allowed })
    }

    /// # Safety
    /// The rules of the table's `call_op`, and this thread does not hold the GIL.
    #[inline]
    pub unsafe fn call(
        &self,
        arguments: &[Value],
        is_checked: bool,
        sink: Sink<Value>,
    ) -> Result<()> {
        type State = (Operands, Option<Error>);
        /// # Safety
        /// `state` is a `State`, and `all` leads to `len` operands.
        unsafe fn borrow(state: *mut Void, all: *const Void, len: usize) -> bool {
            // SAFETY: `call` passes its own `state`, which nothing else uses until the operator
            // returns, and C++ the tensors that its stack holds.
            let ((operands, refusal), all) =
                unsafe { (&mut *state.cast::<State>(), slice::from_raw_parts(all.cast(), len)) };
            operands.clear();
            all.is_empty() || operands.add_all(all).map_err(|error| *refusal = Some(error)).is_ok()
        }

        let allowed = if is_checked { &self.allowed[..] } else { &[] };
        let mut thrown = UniquePtr::null();
        let (values, len) = (arguments.as_ptr().cast(), arguments.len());
        let mut state: State = (Operands::of_call(), None);
        let (context, sink) = ((&raw mut state).cast(), (&raw const sink).cast());
        // SAFETY: the caller vouches for the values and the sink, and the context is as `borrow` needs it.
        let mut call = || unsafe {
            let borrow = |state, all, len| borrow(state, all, len);
            match ffi::op_call(
                borrow,
                context,
                &self.found,
                values,
                len,
                allowed,
                &mut thrown,
                sink,
            )? {
                outcome::DONE => Ok(()),
                outcome::REFUSED => Err((*context.cast::<State>()).1.take().expect("it says why")),
                outcome::MISFIT if is_checked && !allowed.contains(&true) => {
                    Err(self.not_allowed())
                }
                outcome::NOT_ALLOWED => Err(self.not_allowed()),
                outcome::MISFIT => Err(Error::BadCall(format!(
                    "the arguments do not fit{}",
                    ffi::op_explain(&self.found, values, len)?
                ))),
                _ => Err(self.error_of(&thrown)),
            }
        };
        // A Python kernel, a mode or a deleter may take the GIL.
        shutdown::postpone(&mut call).unwrap_or(Err(Error::NoInterpreter))
    }

    #[cold]
    fn not_allowed(&self) -> Error {
        Error::Invalid(format!(
            "{} is not known to be safe with any arguments in this overload, so it needs `unsafe` and \
             call_unchecked",
            self.name
        ))
    }

    /// Only an exception that Python raised needs the GIL.
    #[cold]
    fn error_of(&self, thrown: &ffi::Thrown) -> Error {
        let error = || thrown.rethrow().expect_err("it throws");
        match usize::try_from(thrown.class_code()).ok().and_then(ErrorClass::from_code) {
            Some(ErrorClass::Buffer) if ffi::op_is_ours(&self.found) => Error::Borrowed,
            Some(class) => Error::Raised { class, message: error().what().into() },
            None if thrown.is_pythons() => {
                gil::attach(|| error().into()).unwrap_or(Error::NoInterpreter)
            }
            None => Error::Torch(error().what().into()),
        }
    }
}

impl fmt::Debug for Overloads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overloads").finish_non_exhaustive()
    }
}

/// What may have been meant, where `name` has no such overload or is unknown itself.
#[cold]
fn advice(name: &str) -> Result<String> {
    if let Some(all) = dispatcher::locked(|| ffi::op_find(name, "", true))?.as_ref() {
        return Ok(format!("Its overloads are {}", ffi::op_overload_names(all)?.join(", ")));
    }
    let bare = name.rsplit(':').next().unwrap_or(name);
    let whole = if name.contains("::") { name.into() } else { format!("aten::{bare}") };
    let most = (bare.len() / 3).max(1);
    let names = ffi::op_names()?.into_iter().filter(|it| it.len().abs_diff(whole.len()) <= most);
    Ok(match names.map(|it| (strsim::osa_distance(&it, &whole), it)).min() {
        Some((distance, nearest)) if distance <= most => format!("Did you mean {nearest:?}?"),
        _ => "Name it as in \"aten::add\", after importing the library that has it".into(),
    })
}
