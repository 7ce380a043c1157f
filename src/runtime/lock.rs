//! The runtime's lock. It guards the borrow table, the shares, and the pointers inside tensors and
//! storages, as far as our own calls go.
//!
//! It is held for nanoseconds. Whoever has it runs no deleter, calls no Python and does not take it
//! again, so it is safe to wait for with the GIL held.

#![expect(unsafe_code)]

use std::cell::UnsafeCell;

use rtorchptr_runtime::{SpinGuard, SpinLock};

/// Proof that this thread holds the lock.
///
/// # Invariants
/// The guard is that of the one lock of the process, so there is one `Locked` at a time.
#[repr(transparent)]
pub(crate) struct Locked(SpinGuard<'static>);

impl Locked {
    /// # Safety
    /// `lock` is the one in the runtime's table.
    #[inline]
    pub(super) unsafe fn new(lock: &'static SpinLock) -> Self {
        Self(lock.lock())
    }

    #[inline]
    pub(crate) fn get<'a, T>(&'a mut self, protected: &'a Protected<T>) -> &'a mut T {
        // SAFETY: only a `Locked` reaches the cell. There is one at a time (fact 1), and it stays
        // mutably borrowed for as long as the result lives.
        unsafe { &mut *protected.0.get() }
    }
}

/// A value that only the holder of the lock may reach. No forked child finds it half changed.
#[repr(transparent)]
pub(crate) struct Protected<T>(UnsafeCell<T>);

// SAFETY: as with a `Mutex`, one thread at a time reaches the value (fact 1), and `T` is `Send`.
unsafe impl<T: Send> Sync for Protected<T> {}

impl<T> Protected<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }
}
