//! The threads that take part in one parallel call.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use crate::ops::interface::Interface;
use crate::unpoisoned;

thread_local!(static IS_IN_A_TEAM: Cell<bool> = const { Cell::new(false) });

/// How many threads a call from this one may have. Inside another, the rest are busy.
pub(super) fn size<I: Interface>() -> Result<usize, I::Error> {
    if IS_IN_A_TEAM.get() { Ok(1) } else { I::num_threads().map(|threads| threads.max(1)) }
}

/// Calls `task` with each index up to `count`, side by side and without the GIL. This thread has
/// index 0. A panic goes on from here once all have returned.
pub(super) fn run<I: Interface>(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let panic = Mutex::new(None);
    let member = |index| {
        let was = IS_IN_A_TEAM.replace(true);
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| task(index))) {
            *unpoisoned(panic.lock()) = Some(payload);
        }
        IS_IN_A_TEAM.set(was);
    };
    I::detached(|| I::fan_out(count, &member));
    if let Some(payload) = unpoisoned(panic.into_inner()) {
        resume_unwind(payload);
    }
}
