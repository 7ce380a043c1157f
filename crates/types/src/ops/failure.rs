//! Why a kernel or a call failed, in a form that keeps the exception's class.

#![expect(unsafe_code)]

use std::any::Any;
use std::error::Error;
use std::fmt;

use crate::abi::{Object, Sink, Value, cause, tag};

/// The class that one of libtorch's exceptions has in Python, where that is not just `RuntimeError`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// `ValueError`.
    Value,
    /// `TypeError`.
    Type,
    /// `IndexError`.
    Index,
    /// `NotImplementedError`.
    NotImplemented,
    /// `BufferError`.
    Buffer,
    /// `torch.OutOfMemoryError`.
    OutOfMemory,
    /// `torch.linalg.LinAlgError`.
    LinAlg,
}

impl ErrorClass {
    /// The codes are those of the C table, and of `cpp/op_errors.h`.
    #[doc(hidden)]
    pub fn from_code(code: usize) -> Option<Self> {
        use ErrorClass::*;
        [Value, Type, Index, NotImplemented, Buffer, OutOfMemory, LinAlg].get(code).copied()
    }
}

/// Takes the operator's name. Gives a new reference to a Python callable that raises the exception,
/// unless Python is exiting.
type Raiser = Box<dyn FnOnce(&str) -> Option<*mut Object>>;

/// Why a kernel failed, as it reaches torch.
pub struct Failure {
    /// A [`cause`].
    pub cause: u32,
    /// What went wrong.
    pub message: String,
    detail: Detail,
}

enum Detail {
    None,
    Class(ErrorClass),
    #[cfg_attr(not(feature = "python"), expect(dead_code))]
    Python(Raiser),
}

impl Failure {
    /// With a [`cause`] that needs no detail.
    pub fn new(cause: u32, message: String) -> Self {
        Self { cause, message, detail: Detail::None }
    }

    /// One that libtorch raised.
    pub fn raised(class: ErrorClass, message: String) -> Self {
        Self { cause: cause::RAISED, message, detail: Detail::Class(class) }
    }

    #[cfg(feature = "python")]
    pub(crate) fn python(raiser: Raiser) -> Self {
        Self {
            cause: cause::PYTHON,
            message: crate::NO_INTERPRETER.into(),
            detail: Detail::Python(raiser),
        }
    }

    /// Gives it in place of the results of `operator`.
    ///
    /// # Safety
    /// The table's rules for that function's sink.
    pub unsafe fn pour(self, operator: &str, sink: &Sink<Value>) {
        let detail = match self.detail {
            Detail::None => 0,
            Detail::Class(class) => class as usize,
            Detail::Python(raiser) => raiser(operator).map_or(0, <*mut _>::expose_provenance),
        };
        let value = |tag, words| Value { tag, words };
        let text = [self.message.as_ptr().expose_provenance(), self.message.len()];
        let [cause, detail] = [self.cause as usize, detail].map(|it| value(tag::INT, [it, 0]));
        let items = [cause, value(tag::STR, text), detail];
        let failure = value(tag::FAILURE, [items.as_ptr().expose_provenance(), items.len()]);
        // SAFETY: the caller vouches for the sink, and the value borrows from this frame.
        unsafe { (sink.accept)(sink.context, &failure, 1) }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure").field(&self.cause).field(&self.message).finish()
    }
}

/// Takes an `E` out of an `Option`, which may have it in a `Box<dyn Error>`.
pub fn take_error<E: Error + 'static>(option: &mut dyn Any) -> Option<E> {
    if let Some(plain) = option.downcast_mut::<Option<E>>() {
        plain.take()
    } else if let Some(boxed) = option.downcast_mut::<Option<Box<dyn Error>>>() {
        boxed.take_if(|it| it.is::<E>())?.downcast().ok().map(|it| *it)
    } else {
        let boxed = option.downcast_mut::<Option<Box<dyn Error + Send + Sync>>>()?;
        boxed.take_if(|it| it.is::<E>())?.downcast().ok().map(|it| *it)
    }
}
