//! Sleeping on a word that several processes have mapped.

pub(crate) use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use crate::wait::timespec;

/// Sleeps while `word` is `expected`. Returns false if that lasted for all of `limit`, or a tick.
pub(crate) fn sleep(word: &AtomicU32, expected: u32, limit: Duration) -> bool {
    futex::wait(word, Flags::empty(), expected, Some(&timespec(limit))) != Err(Errno::TIMEDOUT)
}

/// Ends up to `count` of the sleeps on `word`.
pub(crate) fn wake(word: &AtomicU32, count: u32) {
    futex::wake(word, Flags::empty(), count).ok();
}
