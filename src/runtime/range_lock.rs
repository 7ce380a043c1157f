//! Reader-writer locks on ranges of addresses, so that our own calls never race with one another.
//!
//! The lock goes by address because two storages can lie over the same bytes. Locks are granted in
//! the order of asking. Whoever has one only copies bytes or swaps pointers: it never takes another range
//! lock, runs a deleter or needs the GIL. So waiting for one is safe even with the GIL held.

use std::sync::{Mutex, MutexGuard};

use rtorchptr_types::unpoisoned;

pub(crate) use super::range_table::{Access, Request};
use super::shared::{self, Runtime};

#[must_use]
pub(crate) struct RangeLock {
    id: u64,
    runtime: &'static Runtime,
}

impl RangeLock {
    /// Waits until all the requests can be granted at once.
    pub(crate) fn new(requests: &[Request]) -> Self {
        Self::in_runtime(shared::get(), requests)
    }

    pub(crate) fn object<T>(object: &T, access: Access) -> Self {
        Self::new(&[Request::object(object, access)])
    }

    /// Shuts out every other lock in this copy's own table.
    pub(super) fn everything() -> Self {
        Self::in_runtime(&shared::OWN, &[Request::new(0..usize::MAX, Access::Write)])
    }

    fn in_runtime(runtime: &'static Runtime, requests: &[Request]) -> Self {
        // SAFETY: the pointer and the length are those of a slice.
        Self { id: unsafe { (runtime.lock_ranges)(requests.as_ptr(), requests.len()) }, runtime }
    }

    /// Locks a table of ours. A fork waits for every range lock, so no child inherits the lock taken.
    pub(crate) fn table<'a, T>(&'a self, table: &'a Mutex<T>) -> MutexGuard<'a, T> {
        unpoisoned(table.lock())
    }
}

impl Drop for RangeLock {
    fn drop(&mut self) {
        (self.runtime.unlock_ranges)(self.id);
    }
}
