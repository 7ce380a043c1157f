//! Who holds which block. This is the shared state, seen with the lock held.
//!
//! Only these are authoritative: each hold's owner and extent, each hold group's lifetime, and each
//! fifo's head and tail. One store makes a hold, passes it on or ends it, and one store adds or removes an
//! item with all its holds. Everything else is an index that [`Ledger::repair`] can make again.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::time::Duration;

use super::futex::{Event, Taken};
use super::layout::{ALIGN, Hold, Side};
use super::mapping::Mapping;
use crate::Result;
use crate::error::damaged;

/// The event for anything that a sender may be waiting for. A side's number is that of its arrivals.
pub(crate) const SPACE: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HeldBy {
    Nobody,
    /// A hold group, for a tensor that a user has and may keep for ever.
    User(usize),
    /// A hold group, for a call that is sending or receiving it.
    Call(usize),
    Item {
        side: usize,
        number: usize,
    },
}

impl HeldBy {
    pub(crate) fn of(hold: &Hold) -> Self {
        let word = hold.held_by.get();
        match word & 7 {
            1 => Self::User(word >> 3),
            2 => Self::Call(word >> 3),
            kind @ (4 | 5) => Self::Item { side: kind & 1, number: word >> 3 },
            _ => Self::Nobody,
        }
    }

    pub(crate) fn store(self, hold: &Hold) {
        hold.held_by.set(match self {
            Self::Nobody => 0,
            Self::User(group) => group << 3 | 1,
            Self::Call(group) => group << 3 | 2,
            Self::Item { side, number } => number << 3 | 4 | side,
        });
    }
}

/// The bytes of a block, which have been checked to lie in one segment of the heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) nbytes: usize,
    /// Whose capacity it takes: 0 or 1.
    pub(crate) side: usize,
}

impl Span {
    /// What it takes of the heap.
    pub(crate) fn extent(self) -> Range<usize> {
        self.start..self.start + footprint(self.nbytes)
    }

    fn weight(self, step: isize) -> isize {
        footprint(self.nbytes) as isize * step
    }
}

/// `nbytes` fits an `isize`.
pub(crate) fn footprint(nbytes: usize) -> usize {
    nbytes.max(1).next_multiple_of(ALIGN)
}

/// The lock of an arena. Whoever has it never calls the [`WaitHooks`](crate::WaitHooks) or a storage.
pub(crate) struct Ledger<'a> {
    pub(crate) mapping: &'a Mapping,
    /// The events to wake for, once the lock is free.
    fired: Cell<u8>,
}

impl<'a> Ledger<'a> {
    /// Gives `None` if a living member keeps the lock for all of `patience`.
    #[inline]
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

    pub(crate) fn side(&self, side: usize) -> &'a Side {
        &self.mapping.header().sides[side]
    }

    pub(crate) fn event(&self, number: usize) -> &'a Event {
        if number == SPACE { &self.mapping.header().space } else { &self.side(number).arrival }
    }

    pub(crate) fn fire(&self, event: usize) {
        self.fired.set(self.fired.get() | u8::from(self.event(event).fire()) << event);
    }

    #[inline]
    pub(crate) fn hold(&self, index: usize) -> Result<&'a Hold> {
        let hold = self.mapping.holds().get(index).filter(|_| index > 0);
        hold.ok_or_else(|| damaged("a hold is outside its table"))
    }

    /// Every hold that has ever been used, with its index.
    pub(crate) fn all_holds(&self) -> impl Iterator<Item = (usize, &'a Hold)> + use<'a> {
        self.mapping.holds().iter().enumerate().skip(1).take(self.header().last_hold.get())
    }

    #[inline]
    pub(crate) fn span(&self, hold: &Hold) -> Result<Span> {
        self.checked(hold.start.get(), hold.nbytes.get(), hold.side.get() & 1)
    }

    #[inline]
    pub(crate) fn checked(&self, start: usize, nbytes: usize, side: usize) -> Result<Span> {
        let end = self.plan.segment(self.plan.segment_of(start).min(self.plan.segments)).end;
        match start.is_multiple_of(ALIGN) && start < end && nbytes <= end - start {
            true => Ok(Span { start, nbytes, side }),
            false => Err(damaged("a block is outside the arena")),
        }
    }

    /// How many more holds can be made.
    pub(crate) fn spare_holds(&self) -> usize {
        self.holds().len().saturating_sub(self.header().live_holds.get() + 1)
    }

    /// Makes the first hold on a block that has just been carved.
    pub(crate) fn record(&self, span: Span, held_by: HeldBy) -> Result<usize> {
        let (index, hold) = self.blank(span)?;
        self.make_root(index, hold, span);
        self.join(hold, span, index, held_by).map(|()| index)
    }

    /// Makes another hold on the block that `sibling` holds.
    pub(crate) fn share(&self, sibling: usize, held_by: HeldBy) -> Result<usize> {
        let sibling = self.hold(sibling)?;
        let span = self.span(sibling)?;
        let (index, hold) = self.blank(span)?;
        self.join(hold, span, sibling.root.get(), held_by).map(|()| index)
    }

    fn blank(&self, span: Span) -> Result<(usize, &'a Hold)> {
        let header = self.header();
        let spare = header.spare_hold.get();
        let index = if spare == 0 { header.last_hold.get() + 1 } else { spare };
        let hold = self.hold(index)?;
        match spare {
            0 => header.last_hold.set(index),
            _ => header.spare_hold.set(hold.link.get()),
        }
        header.live_holds.add(1);
        hold.start.set(span.start);
        hold.nbytes.set(span.nbytes);
        hold.side.set(span.side);
        Ok((index, hold))
    }

    pub(crate) fn make_root(&self, index: usize, hold: &Hold, span: Span) {
        hold.root.set(index);
        hold.holds.set(0);
        hold.kept.set(0);
        self.side(span.side).used.add(span.weight(1));
    }

    pub(crate) fn join(&self, hold: &Hold, span: Span, root: usize, held_by: HeldBy) -> Result<()> {
        hold.root.set(root);
        self.hold(root)?.holds.add(1);
        held_by.store(hold);
        self.tally(hold, span, held_by, 1)
    }

    /// Passes a hold on, and gives its span.
    pub(crate) fn pass(&self, hold: &Hold, to: HeldBy) -> Result<Span> {
        let (span, from) = (self.span(hold)?, HeldBy::of(hold));
        to.store(hold);
        self.tally(hold, span, to, 1)?;
        self.tally(hold, span, from, -1).map(|()| span)
    }

    #[inline]
    fn tally(&self, hold: &Hold, span: Span, held_by: HeldBy, step: isize) -> Result<()> {
        let (HeldBy::User(group) | HeldBy::Call(group)) = held_by else { return Ok(()) };
        let group = self.group(group)?;
        group.holds.add(step);
        if let HeldBy::User(_) = held_by {
            group.blocks.add(step);
            group.nbytes.add(span.weight(step));
            if self.hold(hold.root.get())?.kept.add(step) == usize::from(step > 0) {
                self.side(span.side).kept.add(span.weight(step));
            }
        } else {
            self.side(span.side).in_flight.add(span.weight(step));
        }
        Ok(())
    }

    /// Ends a hold, and frees its block if it was the last.
    pub(crate) fn release(&self, index: usize) -> Result<()> {
        let hold = self.hold(index)?;
        let (span, root) = (self.pass(hold, HeldBy::Nobody)?, hold.root.get());
        self.fire(SPACE);
        if root != index {
            self.spare(index, hold);
        }
        if self.hold(root)?.holds.add(-1) > 0 {
            return Ok(());
        }
        self.spare(root, self.hold(root)?);
        self.side(span.side).used.add(span.weight(-1));
        self.mark_used(span.extent());
        self.give_back(span.extent())
    }

    pub(crate) fn spare(&self, index: usize, hold: &Hold) {
        let header = self.header();
        hold.link.set(header.spare_hold.get());
        header.spare_hold.set(index);
        header.live_holds.add(-1);
    }
}

impl Deref for Ledger<'_> {
    type Target = Mapping;

    fn deref(&self) -> &Mapping {
        self.mapping
    }
}

impl Drop for Ledger<'_> {
    #[inline]
    fn drop(&mut self) {
        self.header().lock.release();
        if self.fired.get() != 0 {
            let fired = (0..=SPACE).filter(|number| self.fired.get() >> number & 1 == 1);
            fired.for_each(|number| self.event(number).wake());
        }
    }
}
