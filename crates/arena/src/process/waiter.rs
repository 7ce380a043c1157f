//! The order in which senders get space.
//!
//! A sender that has to wait takes a position in line. Later ones then leave it the space that it
//! needs, as long as receiving every item would free that much. The table is only advice: a waiter writes its
//! entry again each time that it looks, and anybody may remove one that has fallen silent.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::arena::{Arena, Locked, STALL};
use crate::shared::layout::Waiter;
use crate::shared::ledger::{Ledger, SPACE};
use crate::wait::now_in_millis;

/// What a call wants of one side.
#[derive(Clone, Copy, Default)]
pub(crate) struct Need {
    pub(crate) side: usize,
    pub(crate) nbytes: usize,
    /// In the fifo: 0 or 1.
    pub(crate) slots: usize,
}

/// One call's place in the order. It is not dropped under the lock.
pub(crate) struct Reservation<'a> {
    arena: &'a Arena,
    pub(crate) need: Need,
    number: Option<usize>,
    /// Since when the space that it needs has been held by calls that are still sending.
    obstructed: Option<Instant>,
}

impl<'a> Reservation<'a> {
    pub(crate) fn new(arena: &'a Arena, need: Need) -> Self {
        Self { arena, need, number: None, obstructed: None }
    }

    /// What must be left free for the earlier waiters.
    #[inline]
    pub(crate) fn owed(&self, ledger: &Ledger<'_>) -> Need {
        let mut owed = Need::default();
        if ledger.waiting().is_empty() {
            return owed;
        }
        let (now, side) = (now_in_millis(), self.need.side);
        // One that has been stopped, or killed, must not hold the others up.
        ledger.remove_waiters(|it| now.abs_diff(it.seen_at.get()) > STALL.as_millis() as usize);
        let passed = if self.arena.is_receiver(side) { self.arena.passed.load(Relaxed) } else { 0 };
        let earlier = passed.saturating_add(1)..self.number.unwrap_or(usize::MAX);
        for waiter in ledger.waiting() {
            if waiter.side.get() == side
                && earlier.contains(&waiter.position.get())
                && waiter.nbytes.get() <= ledger.unkept_bytes(side)
            {
                owed.nbytes = owed.nbytes.saturating_add(waiter.nbytes.get());
                owed.slots += waiter.slots.get();
            }
        }
        owed
    }

    /// Lets this thread pass those who are waiting now, if they may be waiting for it to receive.
    pub(crate) fn pass_if_awaited(&self, ledger: &Ledger<'_>) {
        if self.arena.is_receiver(self.need.side) {
            self.arena.passed.store(ledger.header().positions.get(), Relaxed);
        }
    }

    pub(crate) fn take(&mut self, Locked { ledger, local }: &Locked<'_>) {
        let number = *self.number.get_or_insert_with(|| ledger.header().positions.add(1));
        let Need { side, nbytes, .. } = self.need;
        let drained = ledger.unkept_bytes(side).saturating_sub(ledger.side(side).in_flight.get());
        self.obstructed = (nbytes > drained).then(|| self.obstructed.unwrap_or_else(Instant::now));
        if self.obstructed.is_some_and(|since| since.elapsed() > STALL) {
            // Such a caller has been stopped, and it would not help to keep the others waiting.
            ledger.remove_waiters(|waiter| waiter.position.get() == number);
            return;
        }
        let count = ledger.waiting().len();
        let index =
            ledger.waiting().iter().position(|it| it.position.get() == number).unwrap_or(count);
        // If the table is full, there will be a place in it once the earlier ones have gone.
        if let Some(waiter) = ledger.waiters().get(index) {
            waiter.write(number, local.member.id as usize, self.need, now_in_millis());
            ledger.header().waiters.set(count.max(index + 1));
        }
    }

    /// From now on it waits only for a slot in the fifo, if it needs one.
    pub(crate) fn got_its_bytes(&mut self, locked: &Locked<'_>) {
        self.need.nbytes = 0;
        if self.need.slots == 0 {
            self.end(&locked.ledger);
        } else if self.number.is_some() {
            self.take(locked);
            locked.ledger.fire(SPACE);
        }
    }

    pub(crate) fn end(&mut self, ledger: &Ledger<'_>) {
        if let Some(number) = self.number.take() {
            ledger.remove_waiters(|waiter| waiter.position.get() == number);
        }
    }
}

impl Drop for Reservation<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.number.is_some()
            && let Ok(Some(locked)) = self.arena.try_lock(Duration::from_millis(10))
        {
            self.end(&locked.ledger);
        }
    }
}

impl Waiter {
    fn write(&self, position: usize, member: usize, need: Need, seen_at: usize) {
        self.position.set(position);
        self.member.set(member);
        self.side.set(need.side);
        self.nbytes.set(need.nbytes);
        self.slots.set(need.slots);
        self.seen_at.set(seen_at);
    }
}

impl<'a> Ledger<'a> {
    fn waiting(&self) -> &'a [Waiter] {
        let table = self.mapping.waiters();
        &table[..self.header().waiters.get().min(table.len())]
    }

    /// Removes some waiters, and returns whether there were any.
    pub(crate) fn remove_waiters(&self, is_done: impl Fn(&Waiter) -> bool) -> bool {
        let all = self.waiting();
        let mut count = all.len();
        for waiter in all.iter().rev().filter(|waiter| is_done(waiter)) {
            count -= 1;
            let Waiter { position, nbytes, seen_at, member, side, slots } = &all[count];
            let need = Need { side: side.get(), nbytes: nbytes.get(), slots: slots.get() };
            waiter.write(position.get(), member.get(), need, seen_at.get());
            self.header().waiters.set(count);
            self.fire(SPACE);
        }
        count < all.len()
    }
}
