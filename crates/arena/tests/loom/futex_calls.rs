//! A model of the kernel's futexes. No sleep ends by its limit until the test lets time pass, so a
//! lost wake-up is a deadlock here, where in earnest it would be a delay.

use std::ptr;
use std::time::Duration;

pub use loom::sync::atomic::AtomicU32;
use loom::sync::atomic::Ordering::Relaxed;
use loom::sync::{Condvar, Mutex};

#[derive(Default)]
struct Sleepers {
    /// The address of each one's word, and its number.
    waiting: Vec<(usize, usize)>,
    count: usize,
    /// Sleeps on this value end by their limit.
    expired: Option<u32>,
}

loom::lazy_static! {
    static ref KERNEL: (Mutex<Sleepers>, Condvar) = Default::default();
}

/// Call it before there are threads: whichever came first would otherwise be ordered before the rest.
pub fn start() {
    _ = &*KERNEL;
}

pub fn sleep(word: &AtomicU32, expected: u32, _limit: Duration) -> bool {
    let mut sleepers = KERNEL.0.lock().unwrap();
    if word.load(Relaxed) != expected {
        return true;
    }
    sleepers.count += 1;
    let us = (ptr::from_ref(word).addr(), sleepers.count);
    sleepers.waiting.push(us);
    while sleepers.waiting.contains(&us) {
        if sleepers.expired == Some(expected) {
            sleepers.waiting.retain(|&sleeper| sleeper != us);
            return false;
        }
        sleepers = KERNEL.1.wait(sleepers).unwrap();
    }
    true
}

pub fn wake(word: &AtomicU32, count: u32) {
    let mut sleepers = KERNEL.0.lock().unwrap();
    let theirs = sleepers.waiting.extract_if(.., |it| it.0 == ptr::from_ref(word).addr());
    theirs.take(count as usize).for_each(drop);
    KERNEL.1.notify_all();
}

/// Lets every sleep on a word that has this value reach its limit.
pub fn expire(value: u32) {
    KERNEL.0.lock().unwrap().expired = Some(value);
    KERNEL.1.notify_all();
}
