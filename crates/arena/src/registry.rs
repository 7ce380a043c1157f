//! The arenas that this process has mapped, each once.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rtorchptr_types::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;
use rustix::process::{Resource, getrlimit};

use crate::arena::Arena;
use crate::block::Block;
use crate::fork::{Bequest, bequeath};
use crate::layout::{MAX_CAPACITY, Mapping, identify};
use crate::{Result, sweep};

struct Registry {
    /// By inode, an order that every process agrees on.
    arenas: BTreeMap<u64, Weak<Arena>>,
    /// Where tensors outside any queue are made.
    own: Option<Arc<Arena>>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { arenas: BTreeMap::new(), own: None });

/// Taken before any arena's lock.
fn lock() -> MutexGuard<'static, Registry> {
    AT_FORK.enrol();
    unpoisoned(REGISTRY.lock())
}

static AT_FORK: Handler = Handler::new(|| {
    let registry = unpoisoned(REGISTRY.lock());
    Box::new(Estate { bequests: registry.arenas().map(bequeath).collect(), _registry: registry })
});

struct Estate {
    bequests: Vec<Bequest>,
    _registry: MutexGuard<'static, Registry>,
}

impl Frozen for Estate {
    fn thaw_in_child(mut self: Box<Self>) {
        sweep::after_fork_in_child();
        self.bequests.iter_mut().for_each(Bequest::inherit);
    }
}

impl Registry {
    fn arenas(&self) -> impl Iterator<Item = Arc<Arena>> {
        self.arenas.values().filter_map(Weak::upgrade)
    }

    /// The member is made here, under the lock, so that no fork can miss it.
    fn add(&mut self, mapping: Mapping) -> Result<Arc<Arena>> {
        let inode = identify(mapping.as_fd())?.st_ino;
        let arena = Arc::new(Arena::new(mapping, || sweep::start(all))?);
        self.arenas.retain(|_, arena| arena.strong_count() > 0);
        self.arenas.insert(inode, Arc::downgrade(&arena));
        Ok(arena)
    }
}

fn all() -> Vec<Arc<Arena>> {
    lock().arenas().collect()
}

pub(crate) fn create(capacity: usize) -> Result<Arc<Arena>> {
    lock().add(Mapping::create(capacity)?)
}

pub(crate) fn open(file: BorrowedFd<'_>) -> Result<Arc<Arena>> {
    let (inode, mut registry) = (identify(file)?.st_ino, lock());
    match registry.arenas.get(&inode).and_then(Weak::upgrade) {
        Some(arena) => Ok(arena),
        None => registry.add(Mapping::open(file)?),
    }
}

pub(crate) fn own() -> Result<Arc<Arena>> {
    let mut registry = lock();
    if let Some(own) = &registry.own {
        return Ok(own.clone());
    }
    let own = registry.add(Mapping::create(ample_capacity())?)?;
    own.mapping.header().roams.set(1);
    Ok(registry.own.insert(own).clone())
}

/// A capacity so large that the machine's memory runs out first, unless `ulimit -v` leaves no room for that.
pub fn ample_capacity() -> usize {
    // SAFETY: this has no precondition.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize;
    let allowed = getrlimit(Resource::As).current.map_or(usize::MAX, |limit| limit as usize / 8);
    pages.saturating_mul(2 * rustix::param::page_size()).min(allowed).min(MAX_CAPACITY)
}

/// The block that has all these bytes, and how far into it they start.
pub(crate) fn find(address: usize, nbytes: usize) -> Option<(Block, usize)> {
    let has = |arena: &Arc<Arena>| {
        address.wrapping_sub(arena.mapping.heap().addr()) < arena.mapping.heap_len()
    };
    let arena = lock().arenas().find(has)?;
    let offset = address - arena.mapping.heap().addr();
    let span = arena.local().borrow(offset, nbytes)?;
    Some((Block::new(&arena, span), offset - span.start))
}
