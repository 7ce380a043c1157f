//! Keeps locks usable in a forked child, which has only the thread that forked.
//!
//! Calling `pthread_atfork` on first use would race with a fork that has already begun. So one set
//! of handlers is registered when the library is loaded, and calls the [`Handler`]s that have been
//! enrolled since. Enrolling waits for any fork that is under way.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use rtorchptr_types::unpoisoned;

/// Locks that are held across a fork, so that no other thread is half way through what they guard.
/// The parent drops this afterwards.
pub trait Frozen {
    /// Forgets the threads that the child does not have.
    fn thaw_in_child(self: Box<Self>);
}

type Freeze = fn() -> Box<dyn Frozen>;

/// Something to freeze around every fork, once it has been enrolled.
#[derive(Debug)]
pub struct Handler {
    freeze: Freeze,
    is_enrolled: AtomicBool,
}

impl Handler {
    /// `freeze` must not panic, nor enrol a handler.
    pub const fn new(freeze: Freeze) -> Self {
        Self { freeze, is_enrolled: AtomicBool::new(false) }
    }

    /// Call this before taking any lock that it freezes, and with none that another handler does.
    #[inline]
    pub fn enrol(&self) {
        if !self.is_enrolled.load(Acquire) {
            self.enrol_once();
        }
    }

    #[cold]
    fn enrol_once(&self) {
        let mut enrolled = unpoisoned(ENROLLED.lock());
        if !self.is_enrolled.load(Acquire) {
            enrolled.push(self.freeze);
            self.is_enrolled.store(true, Release);
        }
    }
}

static ENROLLED: Mutex<Vec<Freeze>> = Mutex::new(Vec::new());

struct Forking {
    frozen: Vec<Box<dyn Frozen>>,
    _enrolled: MutexGuard<'static, Vec<Freeze>>,
}

thread_local! {
    static FORKING: Cell<Option<Forking>> = const { Cell::new(None) };
}

/// Has a safe function called when the library is loaded.
#[macro_export]
macro_rules! on_load {
    ($call:expr) => {
        const _: () = {
            #[allow(unsafe_code)]
            #[used]
            #[unsafe(link_section = ".init_array")]
            static CONSTRUCTOR: extern "C" fn() = constructor;
            extern "C" fn constructor() {
                $call;
            }
        };
    };
}

on_load!(register());

fn register() {
    // SAFETY: being safe functions, the handlers are sound to call at any fork.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

extern "C" fn before() {
    let enrolled = unpoisoned(ENROLLED.lock());
    let frozen = enrolled.iter().rev().map(|freeze| freeze()).collect();
    FORKING.try_with(|slot| slot.set(Some(Forking { frozen, _enrolled: enrolled }))).ok();
}

extern "C" fn in_parent() {
    FORKING.try_with(Cell::take).ok();
}

extern "C" fn in_child() {
    if let Ok(Some(forking)) = FORKING.try_with(Cell::take) {
        forking.frozen.into_iter().rev().for_each(Frozen::thaw_in_child);
    }
}
