//! Who holds which block. This is the shared state, seen with the lock held.
//!
//! The truth is only this: whose each hold is and its extent, and each fifo's head and tail. One store
//! makes a hold, passes it on or ends it, and one store adds or removes an item with all its holds.
//! Everything else is an index that [`Ledger::repair`] can make again.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::time::Duration;

use crate::Result;
use crate::error::damaged;
use crate::futex::Taken;
use crate::layout::{ALIGN, Hold, Mapping};

/// The event for anything that a sender may be waiting for. A fifo's number is its own event.
pub(crate) const ROOM: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HeldBy {
    Nobody,
    Member(u32),
    Item { fifo: usize, number: usize },
}

impl HeldBy {
    const ITEM: usize = 1 << 63;

    pub(crate) fn of(hold: &Hold) -> Self {
        match hold.held_by.get() {
            0 => Self::Nobody,
            id @ ..Self::ITEM => Self::Member(id as u32),
            word => Self::Item { fifo: word & 1, number: (word - Self::ITEM) >> 1 },
        }
    }

    pub(crate) fn take(self, hold: &Hold) {
        hold.held_by.set(match self {
            Self::Nobody => 0,
            Self::Member(id) => id as usize,
            Self::Item { fifo, number } => Self::ITEM | number << 1 | fifo,
        });
    }
}

/// The bytes of a block, which have been checked to lie in the heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) nbytes: usize,
}

impl Span {
    /// What it takes of the heap.
    pub(crate) fn extent(self) -> Range<usize> {
        self.start..self.start + footprint(self.nbytes)
    }
}

pub(crate) fn footprint(nbytes: usize) -> usize {
    nbytes.max(1).next_multiple_of(ALIGN)
}

/// The lock of an arena. Whoever has it never calls the [`Host`](crate::Host) or a storage.
pub(crate) struct Ledger<'a> {
    pub(crate) mapping: &'a Mapping,
    /// The events to wake for, once the lock is free.
    fired: Cell<u8>,
}

impl<'a> Ledger<'a> {
    /// Gives `None` if a living member keeps the lock for all of `patience`.
    pub(crate) fn lock(mapping: &'a Mapping, id: u32, patience: Duration) -> Result<Option<Self>> {
        let Some(taken) = mapping.header().lock.take(id, patience, |id| mapping.is_alive(id))
        else {
            return Ok(None);
        };
        let ledger = Self { mapping, fired: Cell::new(0) };
        if taken == Taken::FromTheDead {
            ledger.repair()?;
        }
        Ok(Some(ledger))
    }

    pub(crate) fn fire(&self, event: usize) {
        self.fired.set(self.fired.get() | u8::from(self.header().events[event].fire()) << event);
    }

    pub(crate) fn hold(&self, index: usize) -> Result<&'a Hold> {
        let hold = self.mapping.holds().get(index).filter(|_| index > 0);
        hold.ok_or_else(|| damaged("a hold is outside its table"))
    }

    /// Every hold that has ever been used, with its index.
    pub(crate) fn all_holds(&self) -> impl Iterator<Item = (usize, &'a Hold)> + use<'a> {
        self.mapping.holds().iter().enumerate().skip(1).take(self.header().last_hold.get())
    }

    pub(crate) fn span(&self, hold: &Hold) -> Result<Span> {
        self.checked(hold.start.get(), hold.nbytes.get())
    }

    pub(crate) fn checked(&self, start: usize, nbytes: usize) -> Result<Span> {
        let len = self.heap_len();
        match start.is_multiple_of(ALIGN) && start < len && nbytes <= len - start {
            true => Ok(Span { start, nbytes }),
            false => Err(damaged("a block is outside the arena")),
        }
    }

    /// Whether this many more holds can be made.
    pub(crate) fn has_holds(&self, count: usize) -> bool {
        self.header().live_holds.get().saturating_add(count) < self.holds().len()
    }

    /// Makes the first hold on a block that has just been carved.
    pub(crate) fn record(&self, span: Span, held_by: HeldBy) -> Result<usize> {
        let (index, hold) = self.blank(span)?;
        hold.previous.set(index);
        hold.next.set(index);
        held_by.take(hold);
        Ok(index)
    }

    /// Makes another hold on the block that `sibling` holds.
    pub(crate) fn share(&self, sibling: usize, held_by: HeldBy) -> Result<usize> {
        let (index, hold) = self.blank(self.span(self.hold(sibling)?)?)?;
        self.join_ring(index, sibling)?;
        held_by.take(hold);
        Ok(index)
    }

    pub(crate) fn join_ring(&self, index: usize, sibling: usize) -> Result<()> {
        let (hold, before) = (self.hold(index)?, self.hold(sibling)?);
        let after = before.next.get();
        hold.previous.set(sibling);
        hold.next.set(after);
        self.hold(after)?.previous.set(index);
        before.next.set(index);
        Ok(())
    }

    fn blank(&self, span: Span) -> Result<(usize, &'a Hold)> {
        let header = self.header();
        let spare = header.spare_hold.get();
        let index = if spare == 0 { header.last_hold.get().wrapping_add(1) } else { spare };
        let hold = self.hold(index)?;
        match spare {
            0 => header.last_hold.set(index),
            _ => header.spare_hold.set(hold.link.get()),
        }
        header.live_holds.add(1);
        hold.start.set(span.start);
        hold.nbytes.set(span.nbytes);
        Ok((index, hold))
    }

    /// Ends a hold, and frees its block if it was the last.
    pub(crate) fn release(&self, index: usize) -> Result<()> {
        let (header, hold) = (self.header(), self.hold(index)?);
        let (span, previous, next) = (self.span(hold)?, hold.previous.get(), hold.next.get());
        HeldBy::Nobody.take(hold);
        hold.link.set(header.spare_hold.get());
        header.spare_hold.set(index);
        header.live_holds.add(-1);
        self.fire(ROOM);
        if next == index {
            self.mark_used(span.extent());
            return self.give_back(span.extent());
        }
        self.hold(previous)?.next.set(next);
        self.hold(next)?.previous.set(previous);
        Ok(())
    }
}

impl Deref for Ledger<'_> {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        self.mapping
    }
}

impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        self.header().lock.release();
        for (number, event) in self.header().events.iter().enumerate() {
            if self.fired.get() >> number & 1 == 1 {
                event.wake();
            }
        }
    }
}
