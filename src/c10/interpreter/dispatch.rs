//! Handing an operator and its arguments to Python.

#![expect(unsafe_code)]

use std::pin::Pin;

use super::entry::{dispatch_key, enter};
use crate::ffi::interpreter::{self as ffi, Call};
use crate::{Error, IValue, Result};

/// Which entry of the table takes the call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named for its function")]
pub enum Entry<'a> {
    Dispatch,
    PythonDispatcher,
    Trampoline { key: &'a str, with_keyset: bool, with_op: bool },
}

/// Gives `op` to the `__torch_dispatch__` of the active mode or of a subclass among the arguments.
///
/// `op` is written `aten::add.Tensor` or `aten.add.Tensor`, and the overload `default` may be left
/// out. `stack` has the arguments in the order of the schema, keyword-only ones included. Those at
/// the end that have defaults may be left out. The result has one value for each that `op` returns.
///
/// # Errors
/// If there is no such operator, `stack` does not fit its schema, or there is nothing to dispatch to.
pub fn dispatch(op: &str, stack: &[IValue]) -> Result<Vec<IValue>> {
    run(op, stack, push, Entry::Dispatch)
}

/// Runs `op` through the Python dispatcher, which prefers kernels registered with `py_impl`. The
/// dispatch keys follow from the arguments. See [`dispatch`] for `op` and `stack`.
///
/// # Errors
/// As for [`dispatch`], and whatever the kernel raises.
pub fn python_dispatcher(op: &str, stack: &[IValue]) -> Result<Vec<IValue>> {
    run(op, stack, push, Entry::PythonDispatcher)
}

/// Calls the kernel that `torch.library` has registered for `op` and the dispatch key named `key`.
/// It is passed the operator first if `with_op`, and a set of that key if `with_keyset`.
///
/// # Errors
/// As for [`dispatch`], and if there is no such kernel in Python.
pub fn python_op_registration_trampoline(
    op: &str,
    key: &str,
    stack: &[IValue],
    with_keyset: bool,
    with_op: bool,
) -> Result<Vec<IValue>> {
    run(op, stack, push, Entry::Trampoline { key, with_keyset, with_op })
}

fn push(call: Pin<&mut Call>, value: &IValue) -> Result<()> {
    Ok(ffi::call_push(call, value.as_ffi())?)
}

/// `push` is called with the GIL held, for no more values than the schema has arguments.
pub(crate) fn run<T>(
    op: &str,
    stack: &[T],
    push: impl Fn(Pin<&mut Call>, &T) -> Result<()>,
    entry: Entry<'_>,
) -> Result<Vec<IValue>> {
    enter(|| {
        let (name, overload) = split(op);
        // SAFETY: `enter` provides what the bridge needs, until `call` has been dropped.
        let mut call = unsafe { ffi::call_new(&name, overload) }?;
        let mut call = call.as_mut().ok_or_else(|| Error::UnknownOperator {
            name: op.into(),
            advice: "Name it with its overload, as in \"aten::add.Tensor\"".into(),
        })?;

        let schema = ffi::call_schema(&call)?;
        let misfit = |reason: String| Error::BadStack { schema: schema.clone(), reason };
        if stack.len() > ffi::call_arity(&call) {
            return Err(misfit(format!("{} values are too many", stack.len())));
        }
        for (index, value) in stack.iter().enumerate() {
            push(call.as_mut(), value)
                .map_err(|error| misfit(format!("value {index}: {error}")))?;
        }
        ffi::call_check(call.as_mut()).map_err(|error| misfit(error.what().into()))?;

        // SAFETY: the call has been checked, and the bridge hands the results over.
        unsafe {
            follow(entry, op, call.as_mut())?;
            Ok(IValue::from_ffi(ffi::call_results(call)?).to_list().unwrap_or_default())
        }
    })
}

/// # Safety
/// This is inside `enter`, and `call` has passed its check.
unsafe fn follow(entry: Entry<'_>, op: &str, call: Pin<&mut Call>) -> Result<()> {
    match entry {
        Entry::Dispatch if !ffi::call_has_python_dispatch(&call) => {
            Err(Error::NoPythonDispatch { call: "dispatch" })
        }
        // SAFETY: the caller has fitted the stack to the operator's schema.
        Entry::Dispatch => Ok(unsafe { ffi::call_dispatch(call) }?),
        // SAFETY: as for `Dispatch`.
        Entry::PythonDispatcher => Ok(unsafe { ffi::call_python_dispatcher(call) }?),
        Entry::Trampoline { key: name, with_keyset, with_op } => {
            let key = dispatch_key(name)?;
            let missing = || Error::Invalid(format!("{op} has no Python kernel for {name}"));
            if !ffi::call_has_kernel(&call, key) {
                return Err(missing());
            }
            // SAFETY: as for `Dispatch`.
            let result = unsafe { ffi::call_trampoline(call, key, with_keyset, with_op) };
            // Only the table itself knows whether a kernel is in Python, and it asserts that it is.
            result.map_err(|error| {
                if error.what().starts_with("func != nullptr") { missing() } else { error.into() }
            })
        }
    }
}

/// The name as the dispatcher has it, and the overload.
fn split(op: &str) -> (String, &str) {
    let (namespace, rest) = op.split_once("::").or(op.split_once('.')).unwrap_or(("", op));
    let (name, overload) = rest.split_once('.').unwrap_or((rest, ""));
    (format!("{namespace}::{name}"), if overload == "default" { "" } else { overload })
}
