//! This copy's table of range locks, granted and waiting.

use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard};

pub(crate) use rtorchptr_types::Access;
use rtorchptr_types::unpoisoned;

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
    pub(crate) fn object<T>(object: *const T, access: Access) -> Self {
        let address = object.addr();
        Self::new(address..address + 1, access)
    }

    fn conflicts(&self, other: &Self) -> bool {
        let writes = self.access == Access::Write || other.access == Access::Write;
        writes && self.start < other.end && other.start < self.end
    }
}

pub(super) struct Requests {
    /// Granted and waiting, in the order of asking. One lock may have several entries.
    entries: Vec<(u64, Request)>,
    next: u64,
    waiters: usize,
}

static REQUESTS: Mutex<Requests> =
    Mutex::new(Requests { entries: Vec::new(), next: 0, waiters: 0 });
static RELEASED: Condvar = Condvar::new();

pub(super) fn lock() -> MutexGuard<'static, Requests> {
    unpoisoned(REQUESTS.lock())
}

impl Requests {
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
pub(super) unsafe extern "C" fn acquire(requests: *const Request, len: usize) -> u64 {
    // SAFETY: the caller's promise.
    let requests = unsafe { std::slice::from_raw_parts(requests, len) };
    let mut table = lock();
    let id = table.next;
    table.next += 1;
    table.entries.extend(requests.iter().map(|&request| (id, request)));
    table.waiters += 1;
    table = unpoisoned(RELEASED.wait_while(table, |table| table.must_wait(id, requests)));
    table.waiters -= 1;
    id
}

pub(super) extern "C" fn release(id: u64) {
    let mut table = lock();
    table.entries.retain(|&(other, _)| other != id);
    if table.waiters > 0 {
        RELEASED.notify_all();
    }
}
