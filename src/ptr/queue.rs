//! The queue of deferred releases, and the thread that runs them.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, thread};

use super::counters::TOTALS;
use super::{gil, release, unpoisoned};
use crate::ffi::data_ptr::RawDataPtr;

/// How many releases run for each time that the GIL is taken.
const BATCH: usize = 256;

/// A place in line. A release that another defers shares its ticket, so a flush waits for both.
pub(super) type Ticket = u64;

struct Job(Ticket, RawDataPtr);

// SAFETY: whoever pushes a job promises that it may run on any thread.
unsafe impl Send for Job {}

pub(super) struct Queue {
    /// In ticket order.
    waiting: VecDeque<Job>,
    /// How many of each ticket are running or have been promised, and of all.
    begun: BTreeMap<Ticket, usize>,
    unfinished: usize,
    next: Ticket,
    worker: Worker,
    flushers: usize,
}

#[derive(PartialEq)]
enum Worker {
    Missing,
    Asleep,
    Busy,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: VecDeque::new(),
    begun: BTreeMap::new(),
    unfinished: 0,
    next: 0,
    worker: Worker::Missing,
    flushers: 0,
});
static WORK: Condvar = Condvar::new();
static PROGRESS: Condvar = Condvar::new();

thread_local! {
    static RUNNING_HERE: Cell<Option<Ticket>> = const { Cell::new(None) };
}

pub(super) fn lock() -> MutexGuard<'static, Queue> {
    unpoisoned(QUEUE.lock())
}

impl Queue {
    fn wake_worker(&mut self) -> io::Result<()> {
        match self.worker {
            Worker::Missing => {
                let builder = thread::Builder::new().name("rtorchptr-free".into());
                builder.stack_size(release::STACK_SIZE).spawn(work)?;
            }
            Worker::Asleep => WORK.notify_one(),
            Worker::Busy => {}
        }
        self.worker = Worker::Busy;
        Ok(())
    }

    fn has_run(&self, before: Ticket) -> bool {
        let first = self.waiting.front().map(|job| &job.0);
        first.into_iter().chain(self.begun.keys().next()).all(|&ticket| ticket >= before)
    }

    fn take_ticket(&mut self) -> Ticket {
        RUNNING_HERE.get().unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }

    fn begin(&mut self, ticket: Ticket) {
        *self.begun.entry(ticket).or_default() += 1;
        self.unfinished += 1;
        self.publish_len();
    }

    fn finish(&mut self, ticket: Ticket) {
        // A child forked inside a deleter has forgotten it.
        let Some(count) = self.begun.get_mut(&ticket) else { return };
        *count -= 1;
        if *count == 0 {
            self.begun.remove(&ticket);
        }
        self.unfinished -= 1;
        self.publish_len();
        if self.flushers > 0 {
            PROGRESS.notify_all();
        }
    }

    fn publish_len(&self) {
        TOTALS.pending.store((self.waiting.len() + self.unfinished) as u64, Relaxed);
    }

    /// Forgets the threads that a forked child does not have. What they were running is leaked.
    pub(super) fn after_fork(&mut self) {
        self.begun.clear();
        self.unfinished = 0;
        self.worker = Worker::Missing;
        self.flushers = 0;
        self.publish_len();
    }
}

/// Defers a release, or leaks it if Python is exiting.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
pub(super) unsafe extern "C" fn push(raw: RawDataPtr) {
    if gil::is_closed() {
        return;
    }
    let mut queue = lock();
    let ticket = queue.take_ticket();
    let place = queue.waiting.partition_point(|job| job.0 <= ticket);
    queue.waiting.insert(place, Job(ticket, raw));
    queue.publish_len();
    // The job stays in line. The next push tries again, and a flush reports the failure.
    queue.wake_worker().ok();
}

pub(super) extern "C" fn next_ticket() -> Ticket {
    lock().next
}

/// Waits, without the GIL, for every job with an earlier ticket. Returns 0 or an `errno`.
pub(super) extern "C" fn wait_for(ticket: Ticket, nanoseconds: u64) -> c_int {
    let pending = |queue: &mut Queue| !queue.has_run(ticket) && !gil::is_closed();
    if !pending(&mut lock()) {
        return 0;
    }
    gil::without(|| {
        let mut queue = lock();
        if !queue.waiting.is_empty()
            && let Err(error) = queue.wake_worker()
        {
            return error.raw_os_error().unwrap_or(libc::EAGAIN);
        }
        queue.flushers += 1;
        let timeout = Duration::from_nanos(nanoseconds);
        let (mut queue, wait) = unpoisoned(PROGRESS.wait_timeout_while(queue, timeout, pending));
        queue.flushers -= 1;
        if wait.timed_out() { libc::ETIMEDOUT } else { 0 }
    })
}

pub(super) fn wake_waiters() {
    let _queue = lock();
    PROGRESS.notify_all();
}

/// Runs the first jobs in line. The caller holds the GIL, if there is a Python.
pub(super) extern "C" fn run_batch() {
    for _ in 0..BATCH {
        let mut queue = lock();
        let Some(Job(ticket, raw)) = queue.waiting.pop_front_if(|_| !gil::is_closed()) else {
            return;
        };
        queue.begin(ticket);
        drop(queue);
        // SAFETY: the job owned it, and the lock has been let go.
        unsafe { run(ticket, raw) };
    }
}

/// A place in line for a release that someone else will [`run`].
pub(super) extern "C" fn promise() -> Ticket {
    let mut queue = lock();
    let ticket = queue.take_ticket();
    queue.begin(ticket);
    ticket
}

/// Runs a release that has been begun, and counts it as finished.
///
/// # Safety
/// As for [`release::nested`], unless `raw` owns nothing.
pub(super) unsafe extern "C" fn run(ticket: Ticket, raw: RawDataPtr) {
    if raw.owns() {
        let outer = RUNNING_HERE.replace(Some(ticket));
        // SAFETY: the caller's promise.
        unsafe { release::nested(raw) };
        RUNNING_HERE.set(outer);
    }
    lock().finish(ticket);
}

fn work() {
    while !gil::is_closed() {
        let mut queue = lock();
        while queue.waiting.is_empty() {
            queue.waiting.shrink_to(BATCH);
            queue.worker = Worker::Asleep;
            queue = unpoisoned(WORK.wait(queue));
        }
        drop(queue);
        gil::with(|| run_batch());
    }
}
