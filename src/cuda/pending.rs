//! Keeping the host from running too far ahead of the device.
//!
//! A drop never waits, so a loop that is faster than the GPU would pile up owners until memory ran
//! out. Their bytes are counted, and past a limit it is the next wrap that waits.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crate::Size;
use crate::runtime::table::{self, Budget};
use crate::runtime::{flush, gil, shutdown};

const DEFAULT_LIMIT: usize = 1 << 30;
const PAUSE: Duration = Duration::from_micros(200);

/// How long a wait lasts while no poll is made. The polling thread may need the GIL, a lock or the
/// end of a capture, from a thread that is waiting for this one.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) const fn new_budget() -> Budget {
    Budget {
        limit: AtomicUsize::new(DEFAULT_LIMIT),
        pending: AtomicUsize::new(0),
        polls: AtomicU64::new(0),
        rounds: AtomicU64::new(0),
        stuck_at: AtomicU64::new(u64::MAX),
    }
}

fn budget() -> &'static Budget {
    &table::get().streams.budget
}

/// The bytes of wrapped and pinned memory that has been let go, and still waits for a stream.
pub fn pending_bytes() -> usize {
    budget().pending.load(Relaxed)
}

/// Makes wrapping and pinning wait, without the GIL, while [`pending_bytes`] is above `limit`. That
/// is 1 GiB at first. Returns the limit that there was.
///
/// ```
/// use rtorchptr::{Size, cuda};
///
/// assert_eq!(cuda::set_pending_limit(Some("256 MiB".parse()?)), Some(Size(1 << 30)));
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// There is no wait where it could never end: inside a deleter or this thread's graph capture, or
/// once releases have been held up for 5 s by something other than the device.
pub fn set_pending_limit(limit: Option<Size>) -> Option<Size> {
    let before = budget().limit.swap(limit.map_or(usize::MAX, |size| size.0), Relaxed);
    (before != usize::MAX).then_some(Size(before))
}

/// Some bytes, which count as pending while this lives.
pub(super) struct Pending(usize);

impl Pending {
    pub(super) fn new(nbytes: usize) -> Self {
        budget().pending.fetch_add(nbytes, Relaxed);
        Self(nbytes)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        budget().pending.fetch_sub(self.0, Relaxed);
    }
}

/// Says that the polling thread is waiting for nothing but the device.
pub(super) fn note_poll() {
    budget().polls.fetch_add(1, Relaxed);
}

pub(super) fn note_round() {
    budget().rounds.fetch_add(1, Release);
}

/// How often the polling thread has looked at every release that waits. After two more, it has dropped
/// each owner that it was free to.
#[cfg(feature = "python")]
pub fn polling_rounds() -> u64 {
    budget().rounds.load(std::sync::atomic::Ordering::Acquire)
}

/// Waits until the pending bytes are within the limit, or `interrupted` fails.
pub(super) fn wait_for_room<E>(interrupted: impl Fn() -> Result<(), E>) -> Result<(), E> {
    let Budget { limit, pending, polls, stuck_at, .. } = budget();
    let is_full = || pending.load(Relaxed) > limit.load(Relaxed);
    if !is_full() || flush::would_wait_for_itself() {
        return Ok(());
    }
    let (mut seen, mut since) = (polls.load(Relaxed), Instant::now());
    while is_full() && seen != stuck_at.load(Relaxed) && !shutdown::has_begun() {
        gil::detach(|| thread::sleep(PAUSE));
        interrupted()?;
        let now = polls.load(Relaxed);
        if now != seen {
            (seen, since) = (now, Instant::now());
        } else if since.elapsed() > PATIENCE {
            stuck_at.store(seen, Relaxed);
        }
    }
    Ok(())
}
