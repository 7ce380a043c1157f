//! Blocks outside any queue. They are in this process's standalone arenas, of which it makes as many as it
//! needs. Only a tight `ulimit -v` or `-f` makes that more than one.

use std::time::Duration;

use super::block::Block;
use super::registry;
use super::waiter::{Need, Reservation};
use crate::shared::ledger::{HeldBy, Ledger, footprint};
use crate::wait::Wait;
use crate::{Result, limits};

/// Under `ulimit -v` they start small, since a receiver maps every sender's whole.
fn next_capacity(total: usize, nbytes: usize) -> usize {
    let most =
        if limits::address_space() == usize::MAX { usize::MAX } else { (total / 3).max(8 << 20) };
    (limits::ample_capacity().min(most) / nbytes).max(1) * nbytes
}

/// `nbytes` is not 0.
pub(crate) fn allocate(nbytes: usize, wait: Wait) -> Result<Block> {
    let out_of_memory = || rtorchptr_types::Error::OutOfMemory { nbytes }.into();
    if nbytes > limits::beyond_memory() {
        return Err(out_of_memory());
    }
    let need = Need { nbytes: footprint(nbytes), ..Need::default() };
    let (mut total, mut has_grown) = (0, 0);
    for number in 0.. {
        let arena = match registry::standalone(number) {
            Some(arena) if !arena.is_open() => continue,
            Some(arena) => arena,
            // Another thread may have filled the first that we made.
            None if has_grown == 8 => break,
            None => {
                has_grown += 1;
                registry::grow(number, next_capacity(total, nbytes))?
            }
        };
        total += arena.mapping.plan.capacity;
        let mut reservation = Reservation::new(&arena, need);
        let mut locked = arena.lock(wait.restarted(Some(Duration::ZERO)))?;
        // Each block needs a second hold to travel.
        let is_crowded = |ledger: &Ledger<'_>| ledger.spare_holds() < ledger.holds().len() * 5 / 8;
        if is_crowded(&locked.ledger) && (!locked.ledger.reap()? || is_crowded(&locked.ledger)) {
            continue;
        }
        let mut attempt = locked.allocate(&[nbytes], &mut reservation, HeldBy::User)?;
        if attempt.is_err() && locked.ledger.reap()? {
            attempt = locked.allocate(&[nbytes], &mut reservation, HeldBy::User)?;
        }
        if let Ok(raw_blocks) = attempt {
            let raw = locked.keep(raw_blocks[0])?;
            drop(locked);
            arena.start_sweeper_if_needed();
            return Ok(Block::new(arena.clone(), raw));
        }
    }
    Err(out_of_memory())
}
