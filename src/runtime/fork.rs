//! What this layer does around a fork.

use std::sync::MutexGuard;

use rtorchptr_types::SpinGuard;
use rtorchptr_types::fork::{Frozen, Handler};

use super::backlog::{self, Backlog};
use super::range_lock::RangeLock;
use super::range_table::{self, Requests};
use super::{borrow_state, shutdown, thread_state};

/// Every lock, in the order of taking.
struct Locks {
    requests: MutexGuard<'static, Requests>,
    backlog: MutexGuard<'static, Backlog>,
    /// The copy whose table is in use was loaded first, so its handler runs after all the others.
    _borrows: SpinGuard<'static>,
    /// Taken first, but dropped later since that needs `requests`.
    _everything: RangeLock,
    _forking: thread_state::Forking,
}

static AT_FORK: Handler = Handler::new(|| {
    let (_forking, _everything) = (thread_state::Forking::new(), RangeLock::everything());
    Box::new(Locks {
        requests: range_table::lock(),
        backlog: backlog::lock(),
        _borrows: borrow_state::LOCK.lock(),
        _everything,
        _forking,
    })
});

// Every use of the crate takes these locks.
rtorchptr_types::on_load!(AT_FORK.enrol());

impl Frozen for Locks {
    fn thaw_in_child(mut self: Box<Self>) {
        self.requests.after_fork();
        self.backlog.after_fork();
        // SAFETY: we hold the lock.
        unsafe { borrow_state::after_fork() };
        drop(self);
        thread_state::after_fork_in_child();
        shutdown::after_fork_in_child();
    }
}
