//! The handshake between a thread that exits Python and those that are about to enter it.
//!
//! One side counts itself in and then looks at the flag. The other sets the flag and then looks at
//! the count. Only `SeqCst` on all four makes sure that one of them sees the other.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;

use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use crate::sync::{const_fn, thread_cell};

thread_cell!(BEGUN_HERE: bool = false);
// This thread's parts of the two counts.
thread_cell!(INSIDE_HERE: usize = 0);
thread_cell!(HOLDING_HERE: usize = 0);

/// Whether Python has begun to exit, and who it must wait for. A program has only one.
#[derive(Debug)]
pub struct Shutdown {
    begun: AtomicBool,
    inside: AtomicUsize,
    /// How many are in [`hold_back`](Self::hold_back).
    holding: AtomicUsize,
    /// Null, or a `fn()`.
    wake: AtomicPtr<()>,
}

impl Default for Shutdown {
    fn default() -> Self {
        let new = Self::new();
        // loom lets a `SeqCst` load miss a `SeqCst` store, unless the value before was stored so too.
        #[cfg(loom)]
        {
            new.begun.store(false, SeqCst);
            new.wake.store(null_mut(), SeqCst);
            new.after_fork_in_child();
        }
        new
    }
}

impl Shutdown {
    const_fn! {
        /// Not begun.
        pub fn new() -> Self {
            Self {
                begun: AtomicBool::new(false),
                inside: AtomicUsize::new(0),
                holding: AtomicUsize::new(0),
                wake: AtomicPtr::new(null_mut()),
            }
        }
    }

    /// Whether [`begin`](Self::begin) has been called.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.begun.load(SeqCst)
    }

    /// Has `wake` called once that is true. There is room for one such function.
    pub(crate) fn when_begun(&self, wake: fn()) {
        self.wake.store(wake as *mut (), SeqCst);
    }

    /// From now on only this thread, and those that are holding the exit back, may call Python.
    pub fn begin(&self) {
        BEGUN_HERE.with(|here| here.set(true));
        self.begun.store(true, SeqCst);
        // SAFETY: only `when_begun` stores anything but null there.
        let wake = unsafe { mem::transmute::<*mut (), Option<fn()>>(self.wake.load(SeqCst)) };
        wake.inspect(|wake| wake());
    }

    /// Gives `None` if it is too late for this thread to call Python.
    #[inline]
    pub fn postpone(&self) -> Option<Postponed<'_>> {
        INSIDE_HERE.with(|here| here.update(|count| count + 1));
        self.inside.fetch_add(1, SeqCst);
        Some(Postponed(self, PhantomData)).filter(|_| self.may_call_python())
    }

    /// Whether another thread has a [`Postponed`].
    pub fn is_postponed(&self) -> bool {
        self.inside.load(SeqCst) > INSIDE_HERE.with(Cell::get)
    }

    /// Runs `f`, unless it is too late. Until that returns, this thread may go on calling Python.
    pub fn hold_back<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        struct Holding<'a>(&'a Shutdown);
        impl Drop for Holding<'_> {
            fn drop(&mut self) {
                self.0.holding.fetch_sub(1, SeqCst);
                HOLDING_HERE.with(|here| here.update(|count| count - 1));
            }
        }
        self.holding.fetch_add(1, SeqCst);
        let is_allowed = self.may_call_python();
        HOLDING_HERE.with(|here| here.update(|count| count + 1));
        let _holding = Holding(self);
        is_allowed.then(f)
    }

    /// Whether another thread is in [`hold_back`](Self::hold_back).
    pub fn is_held_back(&self) -> bool {
        self.holding.load(SeqCst) > HOLDING_HERE.with(Cell::get)
    }

    /// Forgets the threads that a forked child does not have.
    pub fn after_fork_in_child(&self) {
        self.inside.store(INSIDE_HERE.with(Cell::get), SeqCst);
        self.holding.store(HOLDING_HERE.with(Cell::get), SeqCst);
    }

    #[inline]
    fn may_call_python(&self) -> bool {
        !self.has_begun() || BEGUN_HERE.with(Cell::get) || HOLDING_HERE.with(Cell::get) > 0
    }
}

/// Exit waits for as long as this lives. It stays on its thread.
#[derive(Debug)]
pub struct Postponed<'a>(&'a Shutdown, PhantomData<*const ()>);

impl Drop for Postponed<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
        INSIDE_HERE.with(|here| here.update(|count| count - 1));
    }
}
