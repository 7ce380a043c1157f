//! The arenas that this process has mapped, each once.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rtorchptr_types::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;

use crate::arena::Arena;
use crate::block::Block;
use crate::fork::Reserve;
use crate::layout::Kind;
use crate::mapping::{Mapping, identify};
use crate::ward::{Bequest, bequeath};
use crate::{Result, sweep};

struct Registry {
    /// By inode, an order that every process agrees on.
    arenas: BTreeMap<u64, Weak<Arena>>,
    /// Where tensors outside any queue are made, oldest first.
    own: Vec<Arc<Arena>>,
    /// It lives while any arena does.
    reserve: Weak<Reserve>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { arenas: BTreeMap::new(), own: Vec::new(), reserve: Weak::new() });

/// Taken before any arena's lock.
fn lock() -> MutexGuard<'static, Registry> {
    AT_FORK.enrol();
    unpoisoned(REGISTRY.lock())
}

static AT_FORK: Handler = Handler::new(|| {
    let registry = unpoisoned(REGISTRY.lock());
    Box::new(Estate { bequests: registry.arenas().map(bequeath).collect(), registry })
});

struct Estate {
    bequests: Vec<Bequest>,
    registry: MutexGuard<'static, Registry>,
}

impl Frozen for Estate {
    fn thaw_in_child(mut self: Box<Self>) {
        sweep::after_fork_in_child();
        let reserve = self.registry.reserve.upgrade();
        reserve.iter().for_each(|reserve| reserve.spend());
        self.bequests.iter_mut().for_each(Bequest::inherit);
        reserve.iter().for_each(|reserve| reserve.refill());
    }
}

impl Registry {
    fn arenas(&self) -> impl Iterator<Item = Arc<Arena>> {
        self.arenas.values().filter_map(Weak::upgrade)
    }

    /// The member is made here, under the lock, so that no fork can miss it.
    fn add(&mut self, mapping: Mapping) -> Result<Arc<Arena>> {
        let inode = identify(mapping.as_fd())?.st_ino;
        let reserve = self.reserve.upgrade().unwrap_or_default();
        self.reserve = Arc::downgrade(&reserve);
        let arena = Arc::new(Arena::new(mapping, reserve.clone(), || sweep::start(all))?);
        reserve.refill();
        self.arenas.retain(|_, arena| arena.strong_count() > 0);
        self.arenas.insert(inode, Arc::downgrade(&arena));
        Ok(arena)
    }
}

fn all() -> Vec<Arc<Arena>> {
    lock().arenas().collect()
}

pub(crate) fn create(capacity: usize, kind: Kind) -> Result<Arc<Arena>> {
    lock().add(Mapping::create(capacity, kind)?)
}

pub(crate) fn open(file: BorrowedFd<'_>) -> Result<Arc<Arena>> {
    let (inode, mut registry) = (identify(file)?.st_ino, lock());
    match registry.arenas.get(&inode).and_then(Weak::upgrade) {
        Some(arena) => Ok(arena),
        None => registry.add(Mapping::open(file)?),
    }
}

/// One of our own arenas, by age.
pub(crate) fn own(number: usize) -> Option<Arc<Arena>> {
    lock().own.get(number).cloned()
}

/// Makes the one of that number, unless another thread has.
pub(crate) fn grow(number: usize, capacity: usize) -> Result<Arc<Arena>> {
    let mut registry = lock();
    if registry.own.len() == number {
        let new = registry.add(Mapping::create(capacity, Kind::Own)?)?;
        registry.own.push(new);
    }
    Ok(registry.own[number].clone())
}

/// The block that has all these bytes, and how far into it they start.
pub(crate) fn find(address: usize, nbytes: usize) -> Option<(Block, usize)> {
    let locate = |arena: Arc<Arena>| Some((arena.mapping.offset_of(address)?, arena));
    let (offset, arena) = lock().arenas().find_map(locate)?;
    let grip = arena.local().borrow(offset, nbytes)?;
    Some((Block::new(arena, grip), offset - grip.span.start))
}
