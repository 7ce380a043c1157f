//! The lock around the borrows.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::atomic::AtomicBool;

/// A lock for work of a few dozen nanoseconds. Unlike a `Mutex` it is plain C, so that extensions
/// from different compilers can share one, and letting go costs no atomic exchange.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct SpinLock(AtomicBool);

/// The lock is held while this lives.
#[derive(Debug)]
pub struct SpinGuard<'a>(&'a SpinLock);

impl SpinLock {
    /// Not held.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Waits for whoever holds it.
    #[inline]
    pub fn lock(&self) -> SpinGuard<'_> {
        while self.0.compare_exchange_weak(false, true, Acquire, Relaxed).is_err() {
            self.wait();
        }
        SpinGuard(self)
    }

    #[cold]
    fn wait(&self) {
        (0..).take_while(|_| self.0.load(Relaxed)).for_each(back_off);
    }
}

impl Drop for SpinGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(false, Release);
    }
}

/// Waits a little, and longer after more `tries`. Only sleeping lets a thread of lower priority run.
pub fn back_off(tries: u64) {
    match tries {
        #[cfg(loom)]
        _ if true => loom::thread::yield_now(),
        ..64 => std::hint::spin_loop(),
        64..80 => std::thread::yield_now(),
        _ => std::thread::sleep(std::time::Duration::from_micros(50)),
    }
}
