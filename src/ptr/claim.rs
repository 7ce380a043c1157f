//! Reader-writer locks on ranges of addresses, so that our own calls never race with one another.
//!
//! The lock goes by address because two storages can lie over the same bytes. Claims are granted in
//! the order of asking. A holder only copies bytes or swaps pointers: it never takes another claim,
//! runs a deleter or needs the GIL. So waiting for one is safe even with the GIL held.

use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard};

use super::runtime::{self, Runtime};
use super::unpoisoned;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Request {
    start: usize,
    end: usize,
    access: Access,
}

impl Request {
    pub(crate) fn new(Range { start, end }: Range<usize>, access: Access) -> Self {
        Self { start, end, access }
    }

    /// For the fields of an object, such as a storage, and not for the bytes that it points to.
    pub(crate) fn object<T>(object: &T, access: Access) -> Self {
        let address = std::ptr::from_ref(object).addr();
        Self::new(address..address + 1, access)
    }

    fn conflicts(&self, other: &Self) -> bool {
        let writes = self.access == Access::Write || other.access == Access::Write;
        writes && self.start < other.end && other.start < self.end
    }
}

#[must_use]
pub(crate) struct Claim {
    id: u64,
    runtime: &'static Runtime,
}

impl Claim {
    /// Waits until all the requests can be granted at once.
    pub(crate) fn new(requests: &[Request]) -> Self {
        Self::in_runtime(runtime::get(), requests)
    }

    pub(crate) fn object<T>(object: &T, access: Access) -> Self {
        Self::new(&[Request::object(object, access)])
    }

    /// Shuts out every other claim in this copy's own table.
    pub(super) fn everything() -> Self {
        Self::in_runtime(&runtime::OWN, &[Request::new(0..usize::MAX, Access::Write)])
    }

    fn in_runtime(runtime: &'static Runtime, requests: &[Request]) -> Self {
        // SAFETY: the pointer and the length are those of a slice.
        Self { id: unsafe { (runtime.claim)(requests.as_ptr(), requests.len()) }, runtime }
    }

    /// Locks a table of ours. A fork waits for every claim, so no child inherits the lock taken.
    pub(crate) fn lock<'a, T>(&'a self, table: &'a Mutex<T>) -> MutexGuard<'a, T> {
        unpoisoned(table.lock())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        (self.runtime.unclaim)(self.id);
    }
}

pub(super) struct Claims {
    /// Granted and waiting, in the order of asking. One claim may have several entries.
    entries: Vec<(u64, Request)>,
    next: u64,
    waiters: usize,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { entries: Vec::new(), next: 0, waiters: 0 });
static RELEASED: Condvar = Condvar::new();

pub(super) fn lock() -> MutexGuard<'static, Claims> {
    unpoisoned(CLAIMS.lock())
}

impl Claims {
    fn must_wait(&self, id: u64, requests: &[Request]) -> bool {
        let mut earlier = self.entries.iter().take_while(|(other, _)| *other < id);
        earlier.any(|(_, other)| requests.iter().any(|request| request.conflicts(other)))
    }

    /// Forgets the threads that a forked child does not have.
    pub(super) fn after_fork(&mut self) {
        self.entries.clear();
        self.waiters = 0;
    }
}

/// # Safety
/// `requests` and `len` are those of a slice.
pub(super) unsafe extern "C" fn claim(requests: *const Request, len: usize) -> u64 {
    // SAFETY: the caller's promise.
    let requests = unsafe { std::slice::from_raw_parts(requests, len) };
    let mut claims = lock();
    let id = claims.next;
    claims.next += 1;
    claims.entries.extend(requests.iter().map(|&request| (id, request)));
    claims.waiters += 1;
    claims = unpoisoned(RELEASED.wait_while(claims, |claims| claims.must_wait(id, requests)));
    claims.waiters -= 1;
    id
}

pub(super) extern "C" fn unclaim(id: u64) {
    let mut claims = lock();
    claims.entries.retain(|&(other, _)| other != id);
    if claims.waiters > 0 {
        RELEASED.notify_all();
    }
}
