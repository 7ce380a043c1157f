//! The arenas that this process has mapped, each once.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustix::process::{Resource, getrlimit};

use super::arena::Arena;
use super::block::Block;
use super::layout::{MAX_CAPACITY, Mapping, identify};
use crate::ptr::unpoisoned;
use crate::{DataPtrInfo, Result};

pub(super) struct Registry {
    /// By inode, an order that every process agrees on.
    arenas: BTreeMap<u64, Weak<Arena>>,
    /// Where tensors outside any queue are made.
    own: Option<Arc<Arena>>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { arenas: BTreeMap::new(), own: None });

/// Taken before any arena's lock.
pub(super) fn lock() -> MutexGuard<'static, Registry> {
    unpoisoned(REGISTRY.lock())
}

impl Registry {
    pub(super) fn arenas(&self) -> impl Iterator<Item = Arc<Arena>> {
        self.arenas.values().filter_map(Weak::upgrade)
    }

    /// The holder is made here, under the lock, so that no fork can miss it.
    fn add(&mut self, mapping: Mapping) -> Result<Arc<Arena>> {
        let inode = identify(mapping.as_fd())?.st_ino;
        let arena = Arc::new(Arena::new(mapping)?);
        self.arenas.retain(|_, arena| arena.strong_count() > 0);
        self.arenas.insert(inode, Arc::downgrade(&arena));
        Ok(arena)
    }
}

pub(super) fn all() -> Vec<Arc<Arena>> {
    lock().arenas().collect()
}

pub(super) fn create(capacity: usize) -> Result<Arc<Arena>> {
    lock().add(Mapping::create(capacity)?)
}

pub(super) fn open(file: BorrowedFd<'_>) -> Result<Arc<Arena>> {
    let (inode, mut registry) = (identify(file)?.st_ino, lock());
    match registry.arenas.get(&inode).and_then(Weak::upgrade) {
        Some(arena) => Ok(arena),
        None => registry.add(Mapping::open(file)?),
    }
}

pub(super) fn own() -> Result<Arc<Arena>> {
    let mut registry = lock();
    if let Some(own) = &registry.own {
        return Ok(own.clone());
    }
    let own = registry.add(Mapping::create(ample_capacity())?)?;
    own.mapping.header().roams.set(1);
    Ok(registry.own.insert(own).clone())
}

/// Enough that the machine's memory runs out first, unless `ulimit -v` leaves no room for that.
pub(crate) fn ample_capacity() -> usize {
    // SAFETY: this has no precondition.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize;
    let allowed = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize / 8);
    pages.saturating_mul(2 * rustix::param::page_size()).min(allowed).min(MAX_CAPACITY)
}

/// The block that has all of a storage's bytes, and how far into it they start. Bytes that are only
/// lent for reading have none, since whoever got the block could write to them.
///
/// This goes by address, so it is not misled by a lease, nor by a trip through numpy.
pub(super) fn find(bytes: &DataPtrInfo) -> Option<(Block, usize)> {
    let &DataPtrInfo { address, nbytes, read_only: false, .. } = bytes else { return None };
    let has = |arena: &Arc<Arena>| {
        address.wrapping_sub(arena.mapping.heap().addr()) < arena.mapping.heap_len()
    };
    let arena = lock().arenas().find(has)?;
    let offset = address - arena.mapping.heap().addr();
    let span = arena.local().borrow(offset, nbytes)?;
    Some((Block::new(&arena, span), offset - span.start))
}
