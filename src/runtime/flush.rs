//! Waiting for deferred releases.

use std::io;
use std::time::Duration;

use super::backlog::Sequence;
use super::release::is_inside_deleter;
use super::shared::{self, Singleton};
use super::{changes, orphans};
use crate::{Error, Result};

type Veto = extern "C" fn() -> bool;

/// Makes a flush fail while `capturing` says that promises are waiting for the flushing thread.
pub(crate) fn refuse_flush_when(capturing: &'static Veto) {
    // SAFETY: only this file uses that singleton.
    unsafe { Singleton::FlushVeto.get(capturing) };
}

fn is_vetoed() -> bool {
    // SAFETY: only this file uses that singleton.
    let veto = unsafe { Singleton::FlushVeto.peek::<Veto>() };
    veto.is_some_and(|veto| shared::counters().pending_releases > 0 && veto())
}

/// Whether releases cannot go on until this thread does.
pub(crate) fn would_wait_for_itself() -> bool {
    is_inside_deleter() || is_vetoed()
}

/// Waits until every release deferred so far has run. Counts are exact afterwards.
///
/// A release is deferred when Python is running, the dropping thread does not hold the GIL, and
/// the release might need it. So is every release that [waits for a device](crate::cuda). This lets
/// go of the GIL while it waits. Once Python has begun to exit, what is deferred is leaked, and this
/// returns at once.
///
/// # Errors
/// Inside a deleter or a graph capture, where it would wait for itself, and if no thread can be started.
pub fn flush() -> Result<()> {
    flush_timeout(Duration::MAX).map(drop)
}

/// As [`flush`], but gives up after `timeout`. Returns whether everything has run.
///
/// # Errors
/// As for [`flush`].
pub fn flush_timeout(timeout: Duration) -> Result<bool> {
    Flush::start()?.wait(timeout)
}

/// The releases that were pending at one moment.
#[derive(Debug)]
pub struct Flush(Sequence);

impl Flush {
    /// Fails as [`flush`] does.
    pub fn start() -> Result<Self> {
        if is_inside_deleter() {
            return Err(Error::FlushInDeleter);
        }
        if is_vetoed() {
            let message = "flush was called during this thread's graph capture, which holds owners \
                           back until it ends";
            return Err(Error::DeviceUnavailable(message.into()));
        }
        changes::release_postponed();
        Ok(Self((shared::get().next_sequence)()))
    }

    /// Returns whether they have all run by `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        match (shared::get().wait_for)(self.0, nanoseconds) {
            // Those releases may have been all that kept a read-only source.
            0 if orphans::release_unused() => {
                *self = Self::start()?;
                self.wait(timeout)
            }
            0 => Ok(true),
            libc::ETIMEDOUT => Ok(false),
            code => Err(Error::Os {
                what: "start a thread",
                source: io::Error::from_raw_os_error(code),
            }),
        }
    }
}
