//! This process's queue of deferred releases, as the functions of the shared table.

use std::ffi::c_int;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

pub(super) use rtorchptr_types::backlog::Sequence;
use rtorchptr_types::backlog::{self, Process, State};
use rtorchptr_types::shutdown::Shutdown;

use super::statistics::TOTALS;
use super::{deleter, gil, shutdown};
use crate::ffi::data_ptr::RawDataPtr;

/// # Invariants
/// It has been given what the pointer owns, which may be released on any thread.
pub(super) struct Deferred(RawDataPtr);

// SAFETY: the invariant.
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
        unsafe { deleter::run_nested(raw, deleter::depth(), push) };
    }

    fn publish_len(len: usize) {
        TOTALS.pending.store(len as u64, Relaxed);
    }
}

pub(super) fn lock() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock()
}

/// Defers a release, or leaks it if Python is exiting.
///
/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
pub(super) unsafe extern "C" fn push(raw: RawDataPtr) {
    BACKLOG.push(Deferred(raw));
}

pub(super) extern "C" fn next_sequence() -> Sequence {
    BACKLOG.next_sequence()
}

/// Waits, without the GIL, for every job with an earlier number. Returns 0 or an `errno`.
pub(super) extern "C" fn wait_for(sequence: Sequence, nanoseconds: u64) -> c_int {
    match BACKLOG.wait_for(sequence, Duration::from_nanos(nanoseconds)) {
        Ok(true) => 0,
        Ok(false) => libc::ETIMEDOUT,
        Err(error) => error.raw_os_error().unwrap_or(libc::EAGAIN),
    }
}

/// Runs the first jobs in line. The caller holds the GIL, if there is a Python.
pub(super) extern "C" fn run_batch() {
    BACKLOG.run_batch();
}

/// A place in line for a release that someone else will [`run`].
pub(super) extern "C" fn promise() -> Sequence {
    BACKLOG.promise()
}

/// Runs a release that has been begun, and counts it as finished.
///
/// # Safety
/// As for [`deleter::run`] and [`push`], unless `raw` owns nothing.
pub(super) unsafe extern "C" fn run(sequence: Sequence, raw: RawDataPtr) {
    BACKLOG.run(sequence, raw.owns().then_some(Deferred(raw)));
}
