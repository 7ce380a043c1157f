//! Allocating, and waiting until that can be done.

use std::time::Duration;

use super::arena::{Arena, Locked, STALL};
use super::raw_block::{RawBlock, RawBlocks};
use super::waiter::Reservation;
use crate::shared::layout::{Kind, MOST_QUEUED};
use crate::shared::ledger::{HeldBy, Ledger, SPACE};
use crate::wait::{Delay, TICK, Wait};
use crate::{Error, Result};

/// What an attempt was short of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shortage {
    Bytes,
    /// There is space, but earlier senders are waiting for it.
    EarlierSenders,
    /// The bytes are there, but no segment that can be mapped has them in one piece.
    Fragmented,
    /// The table of holds is full.
    Holds,
    /// The table of hold groups is full.
    HoldGroups,
    /// The queue has `maxsize` items.
    Slots,
    /// An elastic queue has too many bytes that have not been received.
    Backlog,
    /// The kernel will queue no more descriptors.
    SocketBuffer,
}

pub(crate) type Attempt<T> = Result<Result<T, Shortage>>;

impl Arena {
    /// Repeats `attempt` whenever something may have come free, until it lacks nothing.
    #[inline]
    pub(crate) fn with_space<'a, T>(
        &'a self,
        wait: Wait,
        reservation: &mut Reservation<'a>,
        mut attempt: impl FnMut(&mut Locked<'_>, &mut Reservation<'a>) -> Attempt<T>,
    ) -> Result<T> {
        let mut delay = None;
        loop {
            let mut locked = self.lock(wait)?;
            match attempt(&mut locked, reservation)? {
                Ok(done) => {
                    drop(locked);
                    self.start_sweeper_if_needed();
                    return Ok(done);
                }
                Err(shortage) => {
                    let (delay, reaped) =
                        delay.get_or_insert_with(|| (Delay::new(), Duration::ZERO));
                    wait_for_space(locked, shortage, wait, reservation, delay, reaped)?;
                }
            }
        }
    }

    /// Refuses what could never be in this arena.
    pub(crate) fn check_size(&self, nbytes: usize) -> Result<()> {
        match nbytes <= self.mapping.plan.limit {
            true => Ok(()),
            false => Err(Error::TooLarge { nbytes, capacity: self.mapping.plan.capacity }),
        }
    }
}

/// Returns when it is worth trying again. `reaped` is when, within the delay, the holds of dead
/// processes were last ended.
#[cold]
fn wait_for_space(
    locked: Locked<'_>,
    shortage: Shortage,
    wait: Wait,
    reservation: &mut Reservation<'_>,
    delay: &mut Delay,
    reaped: &mut Duration,
) -> Result<()> {
    let (is_over, elapsed) = (wait.is_over(), delay.elapsed());
    if is_over || elapsed >= *reaped + TICK {
        *reaped = elapsed;
        if locked.ledger.reap()? {
            return Ok(());
        }
    }
    if is_over {
        return Err(Error::TimedOut(locked.explain(shortage, reservation.need)));
    }
    reservation.take(&locked);
    if shortage == Shortage::EarlierSenders && elapsed > STALL {
        reservation.pass_if_awaited(&locked.ledger);
    }
    if delay.is_time_to_warn(wait) {
        let cause = locked.explain(shortage, reservation.need);
        drop(locked);
        return wait.warn(&cause);
    }
    let sleep = locked.ledger.event(SPACE).arm();
    drop(locked);
    wait.sleep(sleep)
}

impl Ledger<'_> {
    pub(crate) fn free_bytes(&self, side: usize) -> usize {
        self.plan.limit.saturating_sub(self.side(side).used.get())
    }

    /// What would be free once every item had been received and dropped.
    pub(crate) fn unkept_bytes(&self, side: usize) -> usize {
        self.plan.limit.saturating_sub(self.side(side).kept.get())
    }

    /// Whether the fifo can take this many more items.
    pub(crate) fn has_slots(&self, side: usize, slots: usize) -> bool {
        let maxsize = self.header().maxsize.get();
        maxsize == 0 || self.side(side).len().saturating_add(slots) <= maxsize
    }

    /// Whether an elastic queue has too much waiting to take this too. An empty one takes anything.
    pub(crate) fn is_backlogged(&self, nbytes: usize) -> bool {
        let side = self.side(0);
        let queued = || side.used.get().saturating_sub(side.kept.get());
        self.kind == Kind::Elastic
            && side.len() > 0
            && queued().saturating_add(self.spilled_bytes(0)).saturating_add(nbytes) > MOST_QUEUED
    }

    /// Whether a growing queue had better take these blocks elsewhere. It keeps an eighth of its
    /// room for the envelopes of the items that do.
    pub(crate) fn overflows(&self, nbytes: usize, blocks: usize) -> bool {
        self.kind.grows()
            && (nbytes.saturating_add(self.plan.limit / 8) > self.free_bytes(0)
                || blocks + self.holds().len() / 8 > self.spare_holds())
    }
}

impl Locked<'_> {
    /// A block of each size, or none at all, so that two senders cannot each have half.
    pub(crate) fn allocate(
        &mut self,
        sizes: &[usize],
        reservation: &mut Reservation<'_>,
        held_by: fn(usize) -> HeldBy,
    ) -> Attempt<RawBlocks> {
        let Some(group) = self.own_group() else { return Ok(Err(Shortage::HoldGroups)) };
        let (ledger, need, owed) = (&self.ledger, reservation.need, reservation.owed(&self.ledger));
        let free = ledger.free_bytes(need.side);
        let has_slots = |owed| need.slots == 0 || ledger.has_slots(need.side, need.slots + owed);
        if !has_slots(0) {
            return Ok(Err(Shortage::Slots));
        } else if need.nbytes > free {
            return Ok(Err(Shortage::Bytes));
        } else if owed.nbytes > free - need.nbytes || !has_slots(owed.slots) {
            return Ok(Err(Shortage::EarlierSenders));
        } else if sizes.len() > ledger.spare_holds() {
            return Ok(Err(Shortage::Holds));
        }
        let mut raw_blocks = RawBlocks::new();
        for &nbytes in sizes {
            let span = ledger.carve(nbytes, need.side)?;
            let Some((span, data)) = span.and_then(|it| Some((it, ledger.address(it.start).ok()?)))
            else {
                span.map(|span| ledger.give_back(span.extent())).transpose()?;
                raw_blocks.iter().try_for_each(|raw| ledger.give_back(raw.span.extent()))?;
                return Ok(Err(Shortage::Fragmented));
            };
            raw_blocks.push(RawBlock { hold: 0, span, data });
        }
        for raw in &mut raw_blocks {
            raw.hold = ledger.record(raw.span, held_by(group))?;
        }
        reservation.got_its_bytes(self);
        Ok(Ok(raw_blocks))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::{Duration, Instant};

    use crate::{Error, Interruption, Queue, Result, Wait, WaitHooks};

    /// Ends a wait well after its first warning.
    #[derive(Debug)]
    struct Listening(Mutex<Vec<(Instant, String)>>);

    impl WaitHooks for Listening {
        fn block(&self, work: &mut dyn FnMut()) {
            work();
        }

        fn check_interrupts(&self) -> Result<(), Interruption> {
            let first = self.0.lock().unwrap().first().map(|(when, _)| when.elapsed());
            if first > Some(Duration::from_millis(700)) { Err("enough".into()) } else { Ok(()) }
        }

        fn warn(&self, warning: &str) -> Result<(), Interruption> {
            self.0.lock().unwrap().push((Instant::now(), warning.into()));
            Ok(())
        }
    }

    #[test]
    fn only_a_long_wait_with_no_timeout_warns_and_only_once() -> Result<()> {
        static HOOKS: Listening = Listening(Mutex::new(Vec::new()));
        let queue = Queue::new(0, 1 << 20)?;
        let _held = queue.allocate(1 << 20, None)?;
        let wait = |timeout| queue.allocate(1 << 20, Wait::from(timeout).with_hooks(&HOOKS));
        assert!(matches!(wait(Some(Duration::from_millis(500))), Err(Error::TimedOut(_))));
        assert!(HOOKS.0.lock().unwrap().is_empty());
        assert!(matches!(wait(None), Err(Error::Interrupted(_))));
        let [(_, warning)] = &HOOKS.0.lock().unwrap()[..] else { panic!("it is to warn once") };
        assert!(warning.contains("(this one) holds 1 MiB in 1 block"), "{warning}");
        Ok(())
    }
}
