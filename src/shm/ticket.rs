//! Blocks on their way to a process that may not have their arena.
//!
//! A ticket is a holder that belongs to no process. Its descriptor both opens the arena and keeps
//! its holds alive, even while it lies in a socket and its sender is dead.

#[cfg(feature = "extension")]
use std::os::fd::OwnedFd;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::arena::Arena;
use super::block::Block;
use super::holder::Holder;
use super::ledger::Owner;
use super::room::Lack;
use super::wait::Wait;
use super::{damaged, registry};
use crate::Result;
#[cfg(feature = "extension")]
use crate::StoragePtr;

pub(super) struct Ticket {
    pub(super) arena: Arc<Arena>,
    holder: Holder,
}

/// Names one hold of a ticket: the holder's id, and the hold's index.
type Stub = [usize; 2];

impl Ticket {
    pub(super) fn new(arena: &Arc<Arena>) -> Result<Self> {
        Ok(Self { arena: arena.clone(), holder: Holder::new(&arena.mapping)? })
    }

    /// Makes it hold `block`, which is in its arena.
    pub(super) fn add(&self, block: &Block, wait: Wait) -> Result<Stub> {
        let owner = Owner::Holder(self.holder.id);
        let hold = self.arena.with_room(wait, |locked| match locked.ledger.has_holds(1) {
            true => locked.ledger.share(locked.hold_on(block.span), owner).map(Ok),
            false => Ok(Err(Lack::Holds)),
        })?;
        Ok([self.holder.id as usize, hold])
    }
}

impl AsFd for Ticket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.holder.file.as_fd()
    }
}

/// Takes a hold over from a ticket.
pub(super) fn redeem(ticket: BorrowedFd<'_>, [id, index]: Stub) -> Result<Block> {
    let arena = registry::open(ticket)?;
    // Giving up here would lose an item that has already left its queue.
    let mut locked = arena.lock(Wait::FOREVER)?;
    let hold = locked.ledger.hold(index)?;
    let owner = u32::try_from(id).map(Owner::Holder).ok().filter(|&owner| owner != locked.us());
    if owner != Some(Owner::of(hold)) {
        return Err(damaged("a ticket does not hold its block, or has been used already"));
    }
    locked.us().take(hold);
    let span = locked.keep(index)?;
    drop(locked);
    Ok(Block::new(&arena, span))
}

/// A ticket for `storage` and what [`import`] needs with it, if it is in an arena.
#[cfg(feature = "extension")]
pub(crate) fn export(storage: &StoragePtr) -> Result<Option<(OwnedFd, [usize; 4])>> {
    let Some((block, offset)) = registry::find(&storage.data_ptr()?) else { return Ok(None) };
    let ticket = Ticket::new(&block.arena)?;
    let [id, index] = ticket.add(&block, Wait::FOREVER)?;
    Ok(Some((ticket.holder.file, [id, index, offset, storage.nbytes()?])))
}

#[cfg(feature = "extension")]
pub(crate) fn import(ticket: BorrowedFd<'_>, place: [usize; 4]) -> Result<StoragePtr> {
    let [id, index, offset, nbytes] = place;
    redeem(ticket, [id, index])?.lend(offset, nbytes).map(StoragePtr::from_data_ptr)
}
