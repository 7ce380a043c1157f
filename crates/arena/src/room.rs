//! Allocating, and waiting until that can be done.

use std::time::Duration;

use crate::arena::{Arena, Locked, STALL};
use crate::grip::{Grip, Grips};
use crate::layout::Kind;
use crate::ledger::{HeldBy, Ledger, ROOM};
use crate::wait::{Delay, TICK, Wait};
use crate::waiter::Turn;
use crate::{Error, Result};

/// What an attempt was short of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lack {
    Bytes,
    /// The room is there, and is owed to earlier senders.
    Turn,
    /// The bytes are there, but every segment that can be mapped is too cut up.
    Stretch,
    Holds,
    Holders,
    Places,
    Postage,
}

pub(crate) type Attempt<T> = Result<Result<T, Lack>>;

impl Arena {
    /// Repeats `attempt` whenever something may have come free, until it lacks nothing.
    #[inline]
    pub(crate) fn with_room<'a, T>(
        &'a self,
        wait: Wait,
        turn: &mut Turn<'a>,
        mut attempt: impl FnMut(&mut Locked<'_>, &mut Turn<'a>) -> Attempt<T>,
    ) -> Result<T> {
        let mut delay = None;
        loop {
            let mut locked = self.lock(wait)?;
            match attempt(&mut locked, turn)? {
                Ok(done) => {
                    drop(locked);
                    self.attend();
                    return Ok(done);
                }
                Err(lack) => {
                    let (delay, reaped) =
                        delay.get_or_insert_with(|| (Delay::new(), Duration::ZERO));
                    endure(locked, lack, wait, turn, delay, reaped)?;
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

/// Returns when it is worth trying again. `reaped` is how far into the delay that was last done.
#[cold]
fn endure(
    locked: Locked<'_>,
    lack: Lack,
    wait: Wait,
    turn: &mut Turn<'_>,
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
        return Err(Error::TimedOut(locked.explain(lack, turn.need)));
    }
    turn.take(&locked);
    if lack == Lack::Turn && elapsed > STALL {
        turn.pass_if_awaited(&locked.ledger);
    }
    if delay.has_become_worrying(wait) {
        let cause = locked.explain(lack, turn.need);
        drop(locked);
        return wait.warn(&cause);
    }
    let sleep = locked.ledger.event(ROOM).arm();
    drop(locked);
    wait.nap(sleep)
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
    pub(crate) fn has_places(&self, side: usize, places: usize) -> bool {
        let maxsize = self.header().maxsize.get();
        maxsize == 0 || self.side(side).len().saturating_add(places) <= maxsize
    }

    /// Whether a growing queue had better take these blocks elsewhere. It keeps an eighth of its
    /// room for the envelopes of the items that do.
    pub(crate) fn overflows(&self, nbytes: usize, blocks: usize) -> bool {
        self.kind == Kind::Growing
            && (nbytes.saturating_add(self.plan.limit / 8) > self.free_bytes(0)
                || blocks + self.holds().len() / 8 > self.spare_holds())
    }
}

impl Locked<'_> {
    /// A block of each size, or none at all, so that two senders cannot each have half.
    pub(crate) fn allocate(
        &mut self,
        sizes: &[usize],
        turn: &mut Turn<'_>,
        held_by: fn(usize) -> HeldBy,
    ) -> Attempt<Grips> {
        let Some(holder) = self.us() else { return Ok(Err(Lack::Holders)) };
        let (ledger, need, owed) = (&self.ledger, turn.need, turn.owed(&self.ledger));
        let free = ledger.free_bytes(need.side);
        let has_places =
            |owed| need.places == 0 || ledger.has_places(need.side, need.places + owed);
        if !has_places(0) {
            return Ok(Err(Lack::Places));
        } else if need.nbytes > free {
            return Ok(Err(Lack::Bytes));
        } else if owed.nbytes > free - need.nbytes || !has_places(owed.places) {
            return Ok(Err(Lack::Turn));
        } else if sizes.len() > ledger.spare_holds() {
            return Ok(Err(Lack::Holds));
        }
        let mut grips = Grips::new();
        for &nbytes in sizes {
            let span = ledger.carve(nbytes, need.side)?;
            let Some((span, data)) = span.and_then(|it| Some((it, ledger.address(it.start).ok()?)))
            else {
                span.map(|span| ledger.give_back(span.extent())).transpose()?;
                grips.iter().try_for_each(|grip| ledger.give_back(grip.span.extent()))?;
                return Ok(Err(Lack::Stretch));
            };
            grips.push(Grip { hold: 0, span, data });
        }
        for grip in &mut grips {
            grip.hold = ledger.record(grip.span, held_by(holder))?;
        }
        turn.got_its_bytes(self);
        Ok(Ok(grips))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::{Duration, Instant};

    use crate::{Error, Host, Interruption, Queue, Result, Wait};

    /// Ends a wait well after its first warning.
    #[derive(Debug)]
    struct Listening(Mutex<Vec<(Instant, String)>>);

    impl Host for Listening {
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
        static HOST: Listening = Listening(Mutex::new(Vec::new()));
        let queue = Queue::new(0, 1 << 20)?;
        let _held = queue.allocate(1 << 20, None)?;
        let wait = |timeout| queue.allocate(1 << 20, Wait::from(timeout).hosted_by(&HOST));
        assert!(matches!(wait(Some(Duration::from_millis(500))), Err(Error::TimedOut(_))));
        assert!(HOST.0.lock().unwrap().is_empty());
        assert!(matches!(wait(None), Err(Error::Interrupted(_))));
        let [(_, warning)] = &HOST.0.lock().unwrap()[..] else { panic!("it is to warn once") };
        assert!(warning.contains("(this one) holds 1 MiB in 1 block"), "{warning}");
        Ok(())
    }
}
