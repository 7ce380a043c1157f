//! Panics that must go no further.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{LockResult, PoisonError};

/// Runs users' code under a foreign frame. The panic hook has reported a panic by the time it is caught.
pub fn contain_panic<R>(f: impl FnOnce() -> R) -> Option<R> {
    let discard = |payload| catch_unwind(AssertUnwindSafe(|| drop(payload)));
    // Dropping a payload is users' code as well. One that goes on panicking is leaked.
    let give_up = |payload| discard(payload).or_else(discard).map_err(std::mem::forget);
    catch_unwind(AssertUnwindSafe(f)).map_err(give_up).ok()
}

/// Ignores the poisoning of a lock. Ours guard plain tables, which a panic cannot leave half changed.
pub fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}
