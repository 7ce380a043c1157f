//! The queue of deferred releases, and the thread that runs them.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, thread};

use rtorchptr_types::unpoisoned;

use super::statistics::TOTALS;
use super::{deleter, gil, shutdown};
use crate::ffi::data_ptr::RawDataPtr;

/// How many releases run for each time that the GIL is taken.
const BATCH: usize = 256;

/// A place in line. A release that another defers shares its number, so a flush waits for both.
pub(super) type Sequence = u64;

struct Deferred(Sequence, RawDataPtr);

// SAFETY: whoever pushes a job promises that it may run on any thread.
unsafe impl Send for Deferred {}

pub(super) struct Backlog {
    /// In order.
    waiting: VecDeque<Deferred>,
    /// How many of each number are running or have been promised, and of all.
    begun: BTreeMap<Sequence, usize>,
    unfinished: usize,
    next: Sequence,
    worker: Worker,
    flushers: usize,
}

#[derive(PartialEq)]
enum Worker {
    Missing,
    Asleep,
    Busy,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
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
    static RUNNING_HERE: Cell<Option<Sequence>> = const { Cell::new(None) };
}

pub(super) fn lock() -> MutexGuard<'static, Backlog> {
    unpoisoned(BACKLOG.lock())
}

impl Backlog {
    fn wake_worker(&mut self) -> io::Result<()> {
        match self.worker {
            Worker::Missing => {
                let builder = thread::Builder::new().name("rtorchptr-free".into());
                builder.stack_size(deleter::STACK_SIZE).spawn(work)?;
            }
            Worker::Asleep => WORK.notify_one(),
            Worker::Busy => {}
        }
        self.worker = Worker::Busy;
        Ok(())
    }

    fn has_run(&self, before: Sequence) -> bool {
        let first = self.waiting.front().map(|job| &job.0);
        first.into_iter().chain(self.begun.keys().next()).all(|&sequence| sequence >= before)
    }

    fn take_sequence(&mut self) -> Sequence {
        RUNNING_HERE.get().unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        })
    }

    fn begin(&mut self, sequence: Sequence) {
        *self.begun.entry(sequence).or_default() += 1;
        self.unfinished += 1;
        self.publish_len();
    }

    fn finish(&mut self, sequence: Sequence) {
        // A child forked inside a deleter has forgotten it.
        let Some(count) = self.begun.get_mut(&sequence) else { return };
        *count -= 1;
        if *count == 0 {
            self.begun.remove(&sequence);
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
    if shutdown::has_begun() {
        return;
    }
    let mut backlog = lock();
    let sequence = backlog.take_sequence();
    let place = backlog.waiting.partition_point(|job| job.0 <= sequence);
    backlog.waiting.insert(place, Deferred(sequence, raw));
    backlog.publish_len();
    // The job stays in line. The next push tries again, and a flush reports the failure.
    backlog.wake_worker().ok();
}

pub(super) extern "C" fn next_sequence() -> Sequence {
    lock().next
}

/// Waits, without the GIL, for every job with an earlier number. Returns 0 or an `errno`.
pub(super) extern "C" fn wait_for(sequence: Sequence, nanoseconds: u64) -> c_int {
    let pending = |backlog: &mut Backlog| !backlog.has_run(sequence) && !shutdown::has_begun();
    if !pending(&mut lock()) {
        return 0;
    }
    shutdown::when_begun(wake_waiters);
    gil::detach(|| {
        let mut backlog = lock();
        if !backlog.waiting.is_empty()
            && let Err(error) = backlog.wake_worker()
        {
            return error.raw_os_error().unwrap_or(libc::EAGAIN);
        }
        backlog.flushers += 1;
        let timeout = Duration::from_nanos(nanoseconds);
        let (mut backlog, wait) =
            unpoisoned(PROGRESS.wait_timeout_while(backlog, timeout, pending));
        backlog.flushers -= 1;
        if wait.timed_out() { libc::ETIMEDOUT } else { 0 }
    })
}

fn wake_waiters() {
    let _backlog = lock();
    PROGRESS.notify_all();
}

/// Runs the first jobs in line. The caller holds the GIL, if there is a Python.
pub(super) extern "C" fn run_batch() {
    for _ in 0..BATCH {
        let mut backlog = lock();
        let Some(Deferred(sequence, raw)) =
            backlog.waiting.pop_front_if(|_| !shutdown::has_begun())
        else {
            return;
        };
        backlog.begin(sequence);
        drop(backlog);
        // SAFETY: the job owned it, and the lock has been let go.
        unsafe { run(sequence, raw) };
    }
}

/// A place in line for a release that someone else will [`run`].
pub(super) extern "C" fn promise() -> Sequence {
    let mut backlog = lock();
    let sequence = backlog.take_sequence();
    backlog.begin(sequence);
    sequence
}

/// Runs a release that has been begun, and counts it as finished.
///
/// # Safety
/// As for [`deleter::run`] and [`push`], unless `raw` owns nothing.
pub(super) unsafe extern "C" fn run(sequence: Sequence, raw: RawDataPtr) {
    if raw.owns() {
        let outer = RUNNING_HERE.replace(Some(sequence));
        // SAFETY: the caller's promise.
        unsafe { deleter::run_nested(raw, deleter::depth(), push) };
        RUNNING_HERE.set(outer);
    }
    lock().finish(sequence);
}

fn work() {
    while !shutdown::has_begun() {
        let mut backlog = lock();
        while backlog.waiting.is_empty() {
            backlog.waiting.shrink_to(BATCH);
            backlog.worker = Worker::Asleep;
            backlog = unpoisoned(WORK.wait(backlog));
        }
        drop(backlog);
        gil::attach(|| run_batch());
    }
}
