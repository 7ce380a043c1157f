//! Blocks on their way to a process that may not have their arena.
//!
//! A ticket is a member that belongs to no process. Its descriptor both opens the arena and keeps
//! its holds alive, even while it lies in a socket and its sender is dead.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use crate::Result;
use crate::arena::Arena;
use crate::block::Block;
use crate::error::damaged;
use crate::ledger::HeldBy;
use crate::member::Member;
use crate::registry;
use crate::room::Lack;
use crate::wait::Wait;

pub(crate) struct Ticket {
    pub(crate) arena: Arc<Arena>,
    member: Member,
}

/// Names one hold of a ticket: the member's id, and the hold's index.
type Stub = [usize; 2];

impl Ticket {
    pub(crate) fn new(arena: &Arc<Arena>) -> Result<Self> {
        Ok(Self { arena: arena.clone(), member: Member::new(&arena.mapping)? })
    }

    /// Makes it hold `block`, which is in its arena.
    pub(crate) fn add(&self, block: &Block, wait: Wait) -> Result<Stub> {
        let held_by = HeldBy::Member(self.member.id);
        let hold = self.arena.with_room(wait, |locked| match locked.ledger.has_holds(1) {
            true => locked.ledger.share(locked.hold_on(block.span), held_by).map(Ok),
            false => Ok(Err(Lack::Holds)),
        })?;
        Ok([self.member.id as usize, hold])
    }
}

impl AsFd for Ticket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.member.file.as_fd()
    }
}

impl From<Ticket> for OwnedFd {
    fn from(ticket: Ticket) -> Self {
        ticket.member.file
    }
}

/// Takes a hold over from a ticket.
pub(crate) fn redeem(ticket: BorrowedFd<'_>, [id, index]: Stub, wait: Wait) -> Result<Block> {
    let arena = registry::open(ticket)?;
    // Giving up here would lose an item that has already left its queue.
    let mut locked = arena.lock(wait.restarted(None))?;
    let hold = locked.ledger.hold(index)?;
    let held_by =
        u32::try_from(id).map(HeldBy::Member).ok().filter(|&held_by| held_by != locked.us());
    if held_by != Some(HeldBy::of(hold)) {
        return Err(damaged("a ticket does not hold its block, or has been used already"));
    }
    locked.us().take(hold);
    let span = locked.keep(index)?;
    drop(locked);
    Ok(Block::new(&arena, span))
}
