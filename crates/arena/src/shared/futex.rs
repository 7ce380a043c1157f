//! A lock and an event between processes, neither of which a death can jam.
//!
//! A robust pthread mutex would not do: libc follows pointers that it keeps inside one, and a peer
//! can write to them.
//!
//! `tests/loom` compiles this file over a model of `futex_calls`, so it uses nothing else of ours.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::futex_calls::{AtomicU32, sleep, wake};

/// Zero, or the id of the member that has it.
#[cfg_attr(loom, derive(Default))]
#[repr(transparent)]
pub(crate) struct Lock(AtomicU32);

/// How a lock was come by.
#[derive(PartialEq)]
pub(crate) enum Taken {
    Free,
    /// What it guards may be half changed.
    FromTheDead,
}

impl Lock {
    const WAITERS: u32 = 1 << 31;
    pub(crate) const MAX_ID: u32 = Self::WAITERS - 1;
    const SPINS: u32 = if cfg!(loom) { 1 } else { 200 };

    /// Gives `None` if a living member keeps it for all of `patience`.
    #[inline]
    pub(crate) fn take(
        &self,
        id: u32,
        patience: Duration,
        is_alive: impl Fn(u32) -> bool,
    ) -> Option<Taken> {
        // To look first would fetch the cache line twice.
        match self.0.compare_exchange(0, id, Acquire, Relaxed) {
            Ok(_) => Some(Taken::Free),
            Err(_) => self.contend(id, patience, is_alive),
        }
    }

    #[cold]
    fn contend(
        &self,
        id: u32,
        patience: Duration,
        is_alive: impl Fn(u32) -> bool,
    ) -> Option<Taken> {
        let swap = |old, new| self.0.compare_exchange(old, new, Acquire, Relaxed).is_ok();
        for _ in 0..Self::SPINS {
            if self.0.load(Relaxed) == 0 && swap(0, id) {
                return Some(Taken::Free);
            }
            std::hint::spin_loop();
        }
        let start = Instant::now();
        loop {
            let seen = self.0.load(Relaxed);
            let awaited = seen | Self::WAITERS;
            if seen == 0 && swap(0, id | Self::WAITERS) {
                return Some(Taken::Free);
            }
            let waited = start.elapsed();
            if waited >= patience {
                return None;
            }
            // Nobody wakes us if the member dies. Its id is not given out while it is in here.
            if seen != 0
                && swap(seen, awaited)
                && !sleep(&self.0, awaited, waited.max(Duration::from_millis(1)))
                && !is_alive(seen & Self::MAX_ID)
                && swap(awaited, id | Self::WAITERS)
            {
                return Some(Taken::FromTheDead);
            }
        }
    }

    pub(crate) fn release(&self) {
        if self.0.swap(0, Release) & Self::WAITERS != 0 {
            wake(&self.0, 1);
        }
    }

    pub(crate) fn member(&self) -> u32 {
        self.0.load(Relaxed) & Self::MAX_ID
    }
}

/// A counter, which is odd while somebody may be asleep on it. It changes only under the lock.
///
/// Every sleep has a limit, so a process that dies before waking the others only delays them.
#[cfg_attr(loom, derive(Default))]
#[repr(transparent)]
pub(crate) struct Event(AtomicU32);

impl Event {
    /// Gives a sleep, for after unlocking, that ends if the event has been fired since now.
    pub(crate) fn arm(&self) -> impl FnOnce(Duration) {
        let armed = self.0.fetch_or(1, Relaxed) | 1;
        move |limit| _ = sleep(&self.0, armed, limit)
    }

    /// Returns whether there is anybody to [`wake`](Self::wake).
    pub(crate) fn fire(&self) -> bool {
        let armed = self.0.load(Relaxed) & 1 == 1;
        if armed {
            self.0.fetch_add(1, Relaxed);
        }
        armed
    }

    pub(crate) fn wake(&self) {
        wake(&self.0, i32::MAX as u32);
    }
}
