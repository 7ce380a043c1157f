//! What this layer does around a fork.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::sync::MutexGuard;

use rtorchptr_runtime::fork::{Frozen, Handler};

use super::backlog::{self, Backlog};
use super::lock::Locked;
use super::{borrows, shutdown, table, thread_state};
use crate::ffi::libtorch;
use crate::ffi::stream::cuda_note_fork;

thread_local!(static IS_FORKED: Cell<bool> = const { Cell::new(false) });

/// Every lock, in the reverse of the order of taking.
struct Locks {
    /// Only the first copy of the crate takes this. Its handler runs after those of the others.
    runtime: Option<Locked>,
    backlog: MutexGuard<'static, Backlog>,
    _forking: thread_state::Forking,
}

/// Whether this is the thread that a forked child started with.
pub(crate) fn made_this_thread() -> bool {
    IS_FORKED.get()
}

/// Enrols the handler. `is_first` says whether this copy's table is the one in use.
pub(crate) fn enrol(is_first: bool) {
    static FIRST: Handler = Handler::new(|| freeze(true));
    static LATER: Handler = Handler::new(|| freeze(false));
    if is_first { &FIRST } else { &LATER }.enrol();
}

fn freeze(is_first: bool) -> Box<dyn Frozen> {
    let _forking = thread_state::Forking::new();
    let backlog = backlog::lock();
    Box::new(Locks { runtime: is_first.then(table::lock), backlog, _forking })
}

impl Frozen for Locks {
    fn thaw_in_child(mut self: Box<Self>) {
        self.backlog.after_fork();
        self.runtime.iter_mut().for_each(borrows::own::after_fork);
        drop(self);
        IS_FORKED.set(true);
        if libtorch::mismatch().is_none() {
            // SAFETY: this is the child's handler, and libtorch is the version that we know.
            unsafe { cuda_note_fork() };
        }
        thread_state::after_fork_in_child();
        shutdown::after_fork_in_child();
    }
}
