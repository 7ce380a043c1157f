//! Blocks on their way to a process that may not have their arena.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::alloc::Shortage;
use super::arena::Arena;
use super::block::Block;
use super::raw_block::RawBlock;
use super::registry;
use super::waiter::{Need, Reservation};
use crate::error::damaged;
use crate::shared::ledger::HeldBy;
use crate::shared::member::{FOREVER, Lifetime, Member};
use crate::wait::Wait;
use crate::{Error, Result, SharedBytes};

/// One descriptor that takes any number of one arena's bytes to another process, by some other way
/// than a queue or a connection.
///
/// It is a member that belongs to no process. Its descriptor both opens the arena and keeps its
/// holds alive, even while it lies in a socket and its sender is dead.
///
/// ```
/// use std::os::fd::AsFd;
/// use rtorchptr_arena::{SharedBytes, Ticket};
///
/// let bytes = SharedBytes::new(2, None)?;
/// let ticket = Ticket::for_arena_of(&bytes)?;
/// let stub = ticket.add(&bytes, None)?;
/// assert_eq!(Ticket::redeem(ticket.as_fd(), stub, None)?.as_ptr(), bytes.as_ptr());
/// # Ok::<(), rtorchptr_arena::Error>(())
/// ```
#[derive(Debug)]
pub struct Ticket {
    pub(crate) arena: Arc<Arena>,
    member: Member,
}

impl Ticket {
    pub(crate) fn new(arena: &Arc<Arena>) -> Result<Self> {
        Ok(Self { arena: arena.clone(), member: Member::new(&arena.mapping)? })
    }

    /// One that holds nothing yet.
    ///
    /// # Errors
    /// If there are no bytes, or the process has no descriptors left.
    pub fn for_arena_of(bytes: &SharedBytes) -> Result<Self> {
        let none = || Error::Invalid("there are no shared bytes to make a ticket for".into());
        Self::new(&bytes.place().ok_or_else(none)?.0.arena)
    }

    /// Whether `bytes` are in its arena.
    pub fn admits(&self, bytes: &SharedBytes) -> bool {
        bytes.place().is_some_and(|(block, _)| Arc::ptr_eq(&block.arena, &self.arena))
    }

    /// Makes it hold `bytes`, and gives the stub that [redeems](Self::redeem) them.
    ///
    /// # Errors
    /// Unless it [admits](Self::admits) them.
    pub fn add(&self, bytes: &SharedBytes, wait: impl Into<Wait>) -> Result<[usize; 4]> {
        let other = || Error::Invalid("these bytes are not in the ticket's arena".into());
        let (block, offset) = bytes.place().filter(|_| self.admits(bytes)).ok_or_else(other)?;
        let lifetime = Lifetime { member: self.member.id, first_fork: 0, until: FOREVER };
        let mut reservation = Reservation::new(&self.arena, Need::default());
        let hold = self.arena.with_space(wait.into(), &mut reservation, |locked, _| {
            let Some(group) = locked.ledger.group_for(lifetime, 0) else {
                return Ok(Err(Shortage::HoldGroups));
            };
            if locked.ledger.spare_holds() == 0 {
                return Ok(Err(Shortage::Holds));
            }
            locked.ledger.share(locked.hold_on(block.raw.span.start), HeldBy::User(group)).map(Ok)
        })?;
        Ok([self.member.id as usize, hold, offset, bytes.len()])
    }

    /// The bytes that were added to the ticket with this descriptor. Each stub works once.
    ///
    /// # Errors
    /// [`BadPeer`](Error::BadPeer) if the two do not belong together, or it has been used already.
    pub fn redeem(
        ticket: BorrowedFd<'_>,
        [member, hold, offset, nbytes]: [usize; 4],
        wait: impl Into<Wait>,
    ) -> Result<SharedBytes> {
        SharedBytes::within(redeem(ticket, [member, hold], wait.into())?, offset, nbytes)
    }
}

impl AsFd for Ticket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.member.file.as_fd()
    }
}

/// Takes a hold over from a ticket.
pub(crate) fn redeem(ticket: BorrowedFd<'_>, [id, index]: [usize; 2], wait: Wait) -> Result<Block> {
    let arena = registry::open(ticket)?;
    // Giving up here would lose an item that has already left its queue.
    let (wait, mut reservation) = (wait.restarted(None), Reservation::new(&arena, Need::default()));
    let raw = arena.with_space(wait, &mut reservation, |locked, _| {
        let hold = locked.ledger.hold(index)?;
        let member = match HeldBy::of(hold) {
            HeldBy::User(group) => Some(locked.ledger.group(group)?.member.get()),
            _ => None,
        };
        if member != Some(id) || id == locked.local.member.id as usize {
            return Err(damaged("a ticket does not hold its block, or has been used already"));
        }
        let span = locked.ledger.span(hold)?;
        let data = locked.ledger.address(span.start)?;
        let Some(group) = locked.own_group() else { return Ok(Err(Shortage::HoldGroups)) };
        locked.ledger.pass(hold, HeldBy::User(group))?;
        locked.keep(RawBlock { hold: index, span, data }).map(Ok)
    })?;
    Ok(Block::new(arena.clone(), raw))
}
