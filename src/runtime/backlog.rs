//! This process's queue of deferred releases, as the functions of the runtime's table.

#![expect(unsafe_code)]

use std::ffi::c_int;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use rtorchptr_runtime::backlog::{self, Process, Sequence, State};
use rtorchptr_runtime::shutdown::Shutdown;

use super::table::{self, Releases};
use super::{deleter, gil, shutdown};
use crate::ffi::data_ptr::RawDataPtr;

pub(crate) const CALLS: Releases = Releases {
    this_thread: deleter::this_thread,
    watch_for_exit,
    push,
    next_sequence,
    wait_for,
    run_batch,
    promise,
    run,
};

/// # Invariants
/// It has been given what the pointer owns, which may be released on any thread.
pub(super) struct Deferred(RawDataPtr);

// SAFETY: by its invariant, what the pointer owns may be released on any thread.
unsafe impl Send for Deferred {}

pub(super) type Backlog = State<Deferred>;

struct Engine;

static BACKLOG: backlog::Backlog<Engine> = backlog::Backlog::new();

impl Process for Engine {
    type Job = Deferred;

    fn backlog() -> &'static backlog::Backlog<Self> {
        &BACKLOG
    }

    fn shutdown() -> &'static Shutdown {
        &shutdown::SHUTDOWN
    }

    fn spawn(work: fn()) -> io::Result<()> {
        let builder = thread::Builder::new().name("rtorchptr-free".into());
        builder.stack_size(deleter::STACK_SIZE).spawn(work).map(drop)
    }

    fn attach(f: impl FnOnce()) {
        gil::attach(f);
    }

    fn detach<R>(f: impl FnOnce() -> R) -> R {
        gil::detach(f)
    }

    fn release(Deferred(raw): Deferred) {
        // SAFETY: by the invariant the job owned it, and the backlog has let go of its lock.
        unsafe { deleter::run_nested(raw) };
    }

    fn publish_len(len: usize) {
        table::totals().pending.store(len as u64, Relaxed);
    }
}

pub(super) fn lock() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock()
}

/// Sees to it that Python's exit will stop the release thread. The caller holds the GIL.
extern "C" fn watch_for_exit() {
    gil::attach(|| ());
}

/// Defers a release, or leaks it if Python is exiting.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
unsafe extern "C" fn push(raw: RawDataPtr) {
    BACKLOG.push(Deferred(raw));
}

extern "C" fn next_sequence() -> Sequence {
    BACKLOG.next_sequence()
}

/// Waits, without the GIL, for every job with an earlier number. Returns 0 or an `errno`.
extern "C" fn wait_for(sequence: Sequence, nanoseconds: u64) -> c_int {
    match BACKLOG.wait_for(sequence, Duration::from_nanos(nanoseconds)) {
        Ok(true) => 0,
        Ok(false) => libc::ETIMEDOUT,
        Err(error) => error.raw_os_error().unwrap_or(libc::EAGAIN),
    }
}

/// Runs the first jobs in line. The caller holds the GIL, if there is a Python.
extern "C" fn run_batch() {
    BACKLOG.run_batch();
}

/// A place in line for a release that someone else will [`run`].
extern "C" fn promise() -> Sequence {
    BACKLOG.promise()
}

/// Runs a release that has been begun, and counts it as finished.
///
/// # Safety
/// As for [`deleter::run`] and [`push`], unless `raw` owns nothing.
unsafe extern "C" fn run(sequence: Sequence, raw: RawDataPtr) {
    BACKLOG.run(sequence, raw.owns().then_some(Deferred(raw)));
}
