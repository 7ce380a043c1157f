//! This copy's heap: its lock, the calls that torch makes, the thread that sweeps it, and `fork`.
//!
//! Whoever has the lock never needs the GIL, runs a deleter or takes another of our locks.

#![expect(unsafe_code)]

use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;

use super::Cache;
use super::heap::Heap;
use crate::ffi::memory::forwarder_insert;
use crate::runtime::table;
use crate::runtime::table::heap::{External, HOST};
use rtorchptr_runtime::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;

static HEAP: Mutex<Option<Heap>> = Mutex::new(None);
/// `Heap::is_in_use`, readable without the lock.
static IN_USE: AtomicBool = AtomicBool::new(false);
static RECONFIGURED: Condvar = Condvar::new();

fn lock() -> MutexGuard<'static, Option<Heap>> {
    AT_FORK.enrol();
    unpoisoned(HEAP.lock())
}

#[inline]
pub(super) fn with<R>(f: impl FnOnce(&mut Heap) -> R) -> R {
    f(lock().get_or_insert_with(new_heap))
}

/// As [`with`], for a change that may set off an alarm. It rings once the lock is free, since from
/// 3.13 even asking Python for a later call can let go of the GIL and take it again.
#[inline]
fn adding<R>(is_on_device: bool, f: impl FnOnce(&mut Heap) -> R) -> R {
    let (result, alarm) = with(|heap| (f(heap), heap.take_due_alarm()));
    alarm.inspect(|ring| ring(is_on_device));
    result
}

#[cold]
fn new_heap() -> Heap {
    let (mut heap, cache) = (Heap::default(), Cache::default());
    (heap.cache_cap, heap.cache_idle) = (cache.cap, cache.idle);
    heap
}

/// As [`with`], for a change to whether the heap is in use, or to its cache.
pub(super) fn change<R>(f: impl FnOnce(&mut Heap) -> R) -> R {
    with(|heap| {
        let (idle, result) = (heap.cache_idle, f(heap));
        IN_USE.store(heap.is_in_use(), Relaxed);
        publish_interest(heap);
        heap.apply_cap();
        if !heap.is_in_use() {
            heap.sweep();
        }
        if heap.cache_idle != idle || !heap.is_in_use() {
            RECONFIGURED.notify_one();
        }
        result
    })
}

fn publish_interest(heap: &Heap) {
    table::get().heap.wants_external.store(heap.wants_external(), Relaxed);
}

pub(super) extern "C" fn add_external(bytes: External) {
    adding(bytes.memory.device != HOST, |heap| heap.add_external(bytes));
}

pub(super) extern "C" fn remove_external(key: usize) {
    with(|heap| {
        heap.remove_external(key);
        publish_interest(heap);
    });
}

/// Has torch call this heap. Returns false if another allocator was there first.
pub(super) extern "C" fn hook() -> bool {
    with(|heap| {
        // SAFETY: the lock keeps other callers out, and torch gives back only what it has done with.
        let insert = || unsafe { forwarder_insert(take, |block| give_back(block)) };
        heap.is_hooked = heap.is_hooked || insert().unwrap_or(false);
        heap.is_hooked
    })
}

fn take(nbytes: usize, refusal: &mut String) -> *mut u8 {
    if nbytes == 0 || !IN_USE.load(Relaxed) {
        return null_mut();
    }
    match adding(false, |heap| heap.allocate(nbytes)) {
        Ok(address) => ptr::with_exposed_provenance_mut(address),
        Err(reason) => {
            *refusal = reason.to_string();
            null_mut()
        }
    }
}

/// # Safety
/// Nothing uses `block` any more.
unsafe fn give_back(block: *mut u8) -> bool {
    with(|heap| {
        // SAFETY: torch has finished with the block, as our caller promises.
        let ours = unsafe { heap.free(block.addr()) };
        if !heap.has_sweeper && heap.cached_bytes() > 0 {
            let builder = thread::Builder::new().name("rtorchptr-cache".into());
            heap.has_sweeper = builder.spawn(sweep_until_empty).is_ok();
        }
        ours
    })
}

fn sweep_until_empty() {
    let mut guard = lock();
    while let Some(heap) = &mut *guard {
        if heap.cached_bytes() == 0 {
            heap.has_sweeper = false;
            return;
        }
        let idle = heap.cache_idle;
        let wait;
        (guard, wait) = unpoisoned(RECONFIGURED.wait_timeout(guard, idle));
        guard.iter_mut().filter(|_| wait.timed_out()).for_each(Heap::sweep);
    }
}

struct Locked(MutexGuard<'static, Option<Heap>>);

static AT_FORK: Handler = Handler::new(|| Box::new(Locked(unpoisoned(HEAP.lock()))));

impl Frozen for Locked {
    fn thaw_in_child(mut self: Box<Self>) {
        self.0.iter_mut().for_each(Heap::after_fork);
    }
}
