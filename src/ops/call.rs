//! Calling the dispatcher.

#![expect(unsafe_code)]

use std::fmt;

use cxx::UniquePtr;
use rtorchptr_types::Access;
use rtorchptr_types::abi::{Sink, Value};

use super::unchecked;
use crate::access::operands::Operands;
use crate::ffi::Void;
use crate::ffi::op_call::{self as ffi, outcome, usage};
use crate::runtime::dispatcher;
use crate::runtime::shutdown;
use crate::{Error, Result, TensorImpl};

/// The overloads that a name stands for.
pub struct Overloads {
    found: UniquePtr<ffi::Overloads>,
    /// Why a safe call is refused, if it is.
    refusal: Option<String>,
}

impl Overloads {
    /// See `Op::find`.
    pub fn find(whole: &str) -> Result<Self> {
        let (name, overload) =
            whole.split_once('.').map_or((whole, None), |(name, it)| (name, Some(it)));
        let exactly = overload.filter(|&it| it != "default").unwrap_or("");
        let found = dispatcher::locked(|| ffi::op_find(name, exactly, overload.is_none()))?;
        let Some(all) = found.as_ref() else {
            return Err(Error::UnknownOperator { name: whole.into() });
        };
        let reshapes = || {
            ffi::op_reshapes_in_place(all).then_some("changes a tensor's shape or storage in place")
        };
        let reason =
            unchecked::reason(name, exactly).or_else(reshapes).filter(|_| !ffi::op_is_ours(all));
        let refusal = reason
            .map(|reason| format!("{whole} {reason}, so it needs `unsafe` and call_unchecked"));
        Ok(Self { found, refusal })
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
        type State = (Operands, Result<()>);
        /// # Safety
        /// `state` is a `State`.
        unsafe fn borrow(state: *mut Void, tensor: &TensorImpl, usage: u8) -> bool {
            // SAFETY: `call` passes its own `state`, which nothing else uses until the operator
            // returns.
            let (operands, refused) = unsafe { &mut *state.cast::<State>() };
            let added = match usage {
                usage::READ => operands.add(tensor, Access::Read),
                usage::WRITE => operands.add(tensor, Access::Write),
                _ => operands.add_resizable(tensor),
            };
            added.map_err(|error| *refused = Err(error)).is_ok()
        }

        if let Some(refusal) = self.refusal.as_ref().filter(|_| is_checked) {
            return Err(Error::Invalid(refusal.clone()));
        }
        let (values, len) = (arguments.as_ptr().cast(), arguments.len());
        let mut state: State = (Operands::of_call(), Ok(()));
        let (context, sink) = ((&raw mut state).cast(), (&raw const sink).cast());
        // SAFETY: the caller's promise, and the context is as `borrow` needs it.
        let call = || unsafe {
            let borrow = |state, tensor: &_, usage| borrow(state, tensor, usage);
            let give_back = |state: *mut Void| (*state.cast::<State>()).0.clear();
            match ffi::op_call(&self.found, values, len, context, borrow, give_back, sink)? {
                outcome::DONE | outcome::REFUSED => Ok(()),
                outcome::MISFIT => Err(Error::BadCall(format!(
                    "the arguments do not fit{}",
                    ffi::op_explain(&self.found, values, len)?
                ))),
                _ => Err(Error::Borrowed),
            }
        };
        // A Python kernel, a mode or a deleter may take the GIL.
        shutdown::postpone(call).unwrap_or(Err(Error::NoInterpreter))?;
        state.1
    }
}

impl fmt::Debug for Overloads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overloads").finish_non_exhaustive()
    }
}

/// What `torch.get_num_threads()` gives on this thread.
pub fn num_threads() -> Result<usize> {
    Ok(ffi::num_threads()?)
}
