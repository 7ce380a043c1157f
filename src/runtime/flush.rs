//! Waiting for deferred releases.

use std::io;
use std::time::Duration;

use rtorchptr_runtime::backlog::Sequence;

use super::release::calls;
use super::{changes, deleter, orphans, table};
use crate::{Error, Result};

/// Whether releases are waiting for this thread to end its capture of a CUDA graph.
fn is_held_up_by_capture() -> bool {
    table::counters().pending_releases > 0 && (table::get().streams.is_capturing_here)()
}

/// Whether releases cannot go on until this thread does.
pub(crate) fn would_wait_for_itself() -> bool {
    deleter::is_inside() || is_held_up_by_capture()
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
        if deleter::is_inside() {
            return Err(Error::FlushInDeleter);
        }
        if is_held_up_by_capture() {
            let message = "flush was called during this thread's graph capture, which holds owners \
                           back until it ends";
            return Err(Error::DeviceUnavailable(message.into()));
        }
        changes::release_postponed();
        Ok(Self((calls().next_sequence)()))
    }

    /// Returns whether they have all run by `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        match (calls().wait_for)(self.0, nanoseconds) {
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
