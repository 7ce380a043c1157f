//! Panics that must go no further.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs users' code under a foreign frame. The panic hook has reported a panic by the time it is caught.
pub fn contain_panic<R>(f: impl FnOnce() -> R) -> Option<R> {
    let discard = |payload| catch_unwind(AssertUnwindSafe(|| drop(payload)));
    // Dropping a payload is users' code as well. One that goes on panicking is leaked.
    let give_up = |payload| discard(payload).or_else(discard).map_err(std::mem::forget);
    catch_unwind(AssertUnwindSafe(f)).map_err(give_up).ok()
}
