//! The arenas that this process has mapped, each once.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rtorchptr_runtime::fork::{Frozen, Handler};
use rtorchptr_types::unpoisoned;

use super::arena::Arena;
use super::block::Block;
use super::fork_child::{ForkState, prepare_fork};
use super::sweep;
use crate::Result;
use crate::fork::Reserve;
use crate::shared::layout::Kind;
use crate::shared::mapping::{Mapping, identify};

struct Registry {
    /// By inode, an order that every process agrees on.
    arenas: BTreeMap<u64, Weak<Arena>>,
    /// Where tensors outside any queue are made, oldest first.
    standalone: Vec<Arc<Arena>>,
    /// It lives while any arena does.
    reserve: Weak<Reserve>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { arenas: BTreeMap::new(), standalone: Vec::new(), reserve: Weak::new() });

/// Taken before any arena's lock.
fn lock() -> MutexGuard<'static, Registry> {
    AT_FORK.enrol();
    unpoisoned(REGISTRY.lock())
}

static AT_FORK: Handler = Handler::new(|| {
    let registry = unpoisoned(REGISTRY.lock());
    Box::new(FrozenRegistry { states: registry.arenas().map(prepare_fork).collect(), registry })
});

struct FrozenRegistry {
    states: Vec<ForkState>,
    registry: MutexGuard<'static, Registry>,
}

impl Frozen for FrozenRegistry {
    fn thaw_in_child(mut self: Box<Self>) {
        sweep::after_fork_in_child();
        let reserve = self.registry.reserve.upgrade();
        reserve.iter().for_each(|reserve| reserve.spend());
        self.states.iter_mut().for_each(ForkState::inherit);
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

/// One of our standalone arenas, by age.
pub(crate) fn standalone(number: usize) -> Option<Arc<Arena>> {
    lock().standalone.get(number).cloned()
}

/// Makes the one of that number, unless another thread has.
pub(crate) fn grow(number: usize, capacity: usize) -> Result<Arc<Arena>> {
    let mut registry = lock();
    if registry.standalone.len() == number {
        let new = registry.add(Mapping::create(capacity, Kind::Standalone)?)?;
        registry.standalone.push(new);
    }
    Ok(registry.standalone[number].clone())
}

/// The block that has all these bytes, and how far into it they start.
pub(crate) fn find(address: usize, nbytes: usize) -> Option<(Block, usize)> {
    let locate = |arena: Arc<Arena>| Some((arena.mapping.offset_of(address)?, arena));
    let (offset, arena) = lock().arenas().find_map(locate)?;
    let raw = arena.local().borrow(offset, nbytes)?;
    Some((Block::new(arena, raw), offset - raw.span.start))
}
