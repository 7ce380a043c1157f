//! Why a protocol did not give an object's memory, and which of several reasons to report.

use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;

/// What asking by one protocol gives. It is `None` if the object does not speak it.
pub(super) type Attempt<T> = Result<Option<T>, Refusal>;

/// An error, with how much it says of the object. `?` makes one that is [`Cause::Unfit`].
pub(super) struct Refusal {
    pub(super) error: PyErr,
    pub(super) cause: Cause,
}

/// From the least telling to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// The object would give no buffer, as it would not for any type that buffers lack.
    NoBuffer,
    /// It raised when it was asked by another protocol.
    Declined,
    /// It can give its numbers only as a copy.
    NeedsCopy,
    /// It answered, with something that a tensor cannot be over.
    Unfit,
    /// Another protocol or a conversion could only hide the fault.
    Final,
}

impl Refusal {
    pub(super) fn no_buffer(error: PyErr) -> Self {
        Self { error, cause: Cause::NoBuffer }
    }

    pub(super) fn declined(error: PyErr) -> Self {
        Self { error, cause: Cause::Declined }
    }

    pub(super) fn needs_copy(error: PyErr) -> Self {
        Self { error, cause: Cause::NeedsCopy }
    }

    pub(super) fn for_good(error: PyErr) -> Self {
        Self { error, cause: Cause::Final }
    }

    /// Passes on one after which nothing else is to be tried, such as Ctrl-C.
    pub(super) fn unless_final(self, py: Python<'_>) -> Result<Self, Self> {
        let is_final = self.cause == Cause::Final
            || !self.error.is_instance_of::<PyException>(py)
            || self.error.is_instance_of::<PyMemoryError>(py);
        if is_final { Err(self) } else { Ok(self) }
    }

    /// The more telling of the two, or else the `earlier`. If neither tells much, it notes the other.
    pub(super) fn or(self, py: Python<'_>, earlier: Option<Self>) -> Self {
        let (kept, other) = match earlier {
            None => return self,
            Some(earlier) if earlier.cause >= self.cause => (earlier, self),
            Some(earlier) => (self, earlier),
        };
        if kept.cause <= Cause::Declined {
            kept.error.add_note(py, format!("Another protocol failed with {}", other.error)).ok();
        }
        kept
    }
}

impl<E: Into<PyErr>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self { error: error.into(), cause: Cause::Unfit }
    }
}

/// Takes a failure that is not final as no answer.
pub(super) fn ignoring_failure<T>(py: Python<'_>, attempt: Attempt<T>) -> Attempt<T> {
    attempt.or_else(|refusal| refusal.unless_final(py).map(|_| None))
}
