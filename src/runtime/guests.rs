//! Telling a memory tracker of host memory that tensors use, and that our allocator did not make.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceRef;

/// Where such memory comes from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// Another owner in this process.
    Wrapped,
    /// Memory that other processes have too.
    Shared,
    /// A file.
    #[cfg_attr(not(feature = "python"), expect(dead_code, reason = "only Python is told of them"))]
    Mapped,
}

/// One owner's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Guest {
    /// The address of something that lives as long as the owner.
    pub key: usize,
    /// What kind of memory it is.
    pub origin: Origin,
    /// That of the bytes.
    pub address: usize,
    /// Their number.
    pub nbytes: usize,
}

pub(crate) struct Watcher {
    pub(crate) arrived: fn(Guest),
    pub(crate) left: fn(usize),
}

pub(crate) static WATCHER: OnceRef<'static, Watcher> = OnceRef::new();
pub(crate) static IS_WATCHED: AtomicBool = AtomicBool::new(false);

#[inline]
fn watcher() -> Option<&'static Watcher> {
    IS_WATCHED.load(Relaxed).then(|| WATCHER.get())?
}

/// Says that a tensor may now use these bytes.
#[inline]
pub fn arrived(guest: Guest) {
    watcher().inspect(|watcher| (watcher.arrived)(guest));
}

/// Says that the owner with this key is about to go.
#[inline]
pub fn left(key: usize) {
    watcher().inspect(|watcher| (watcher.left)(key));
}
