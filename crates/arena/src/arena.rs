//! An arena as one process has it: the mapping, our place in it, and the blocks that we hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, ptr};

use rtorchptr_types::unpoisoned;

use crate::fork::Reserve;
use crate::grip::Grip;
use crate::inheritance::Inheritance;
use crate::layout::Hold;
use crate::ledger::{HeldBy, Ledger};
use crate::mapping::Mapping;
use crate::member::{FOREVER, Member, Tenure};
use crate::wait::{Delay, TICK, Wait};
use crate::{Error, Result};

/// The lock is held for microseconds. A living process that keeps it this long has been stopped.
pub(crate) const STALL: Duration = Duration::from_secs(1);
/// An arena with no more than this in its heap, and in its table of holds, is left alone.
const NEGLIGIBLE: usize = 2 << 20;

#[derive(Debug)]
pub(crate) struct Arena {
    pub(crate) mapping: Mapping,
    /// Our member's id, or 0 in a forked child that could not be given a member.
    pub(crate) id: AtomicU32,
    /// Taken after the shared lock, so nobody has it while waiting for that.
    local: Mutex<Local>,
    /// Whether our last wait for an item was short.
    pub(crate) is_brisk: AtomicBool,
    /// For each side, the thread of ours that last received from it.
    pub(crate) receivers: [AtomicUsize; 2],
    /// The last turn that such a thread may go ahead of.
    pub(crate) passed: AtomicUsize,
    start_sweeper: fn(),
    _reserve: Arc<Reserve>,
}

#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) member: Member,
    /// How many times we, and those that we were forked from, have forked.
    pub(crate) forks: u32,
    /// Where our holder was last.
    holder: usize,
    /// By start. We have one hold on a block, however many users it has here.
    pub(crate) held: BTreeMap<usize, Held>,
    /// Holds that we are done with, to be ended by whoever next has the lock.
    pub(crate) overdue: Vec<(usize, Tenure)>,
    pub(crate) inheritance: Inheritance,
}

#[derive(Debug)]
pub(crate) struct Held {
    pub(crate) grip: Grip,
    users: usize,
    /// The number of the first fork that it was there for.
    pub(crate) born: u32,
}

impl Local {
    /// Adds a user to the block that has these bytes of the heap.
    pub(crate) fn borrow(&mut self, offset: usize, nbytes: usize) -> Option<Grip> {
        let (&start, held) = self.held.range_mut(..=offset).next_back()?;
        (offset - start).checked_add(nbytes).filter(|&end| end <= held.grip.span.nbytes)?;
        held.users += 1;
        Some(held.grip)
    }

    /// What is left of a hold that we let go of now.
    pub(crate) fn remainder(&self, born: u32) -> Tenure {
        Tenure { member: self.member.id, born, until: self.forks }
    }
}

/// Both locks. No `Block` may be dropped under them, so what they hand out is a [`Grip`].
pub(crate) struct Locked<'a> {
    pub(crate) local: MutexGuard<'a, Local>,
    pub(crate) ledger: Ledger<'a>,
}

impl Arena {
    pub(crate) fn new(
        mapping: Mapping,
        reserve: Arc<Reserve>,
        start_sweeper: fn(),
    ) -> Result<Self> {
        let member = Member::new(&mapping)?;
        Ok(Self {
            id: AtomicU32::new(member.id),
            local: Mutex::new(Local {
                member,
                forks: 0,
                holder: 0,
                held: BTreeMap::new(),
                overdue: Vec::new(),
                inheritance: Inheritance::default(),
            }),
            mapping,
            is_brisk: AtomicBool::new(false),
            receivers: Default::default(),
            passed: AtomicUsize::new(0),
            start_sweeper,
            _reserve: reserve,
        })
    }

    /// Has it swept, if it has pages worth giving back.
    #[inline]
    pub(crate) fn attend(&self) {
        if self.is_worth_sweeping() {
            (self.start_sweeper)();
        }
    }

    #[inline]
    pub(crate) fn is_worth_sweeping(&self) -> bool {
        let header = self.mapping.header();
        header.reach[0].get().saturating_add(header.reach[1].get()) > NEGLIGIBLE
            || header.last_hold.get() > NEGLIGIBLE / size_of::<Hold>()
    }

    pub(crate) fn note_receiver(&self, side: usize) {
        self.receivers[side].store(this_thread(), Relaxed);
    }

    pub(crate) fn is_receiver(&self, side: usize) -> bool {
        self.receivers[side].load(Relaxed) == this_thread()
    }

    pub(crate) fn local(&self) -> MutexGuard<'_, Local> {
        unpoisoned(self.local.lock())
    }

    #[inline]
    pub(crate) fn try_lock(&self, patience: Duration) -> Result<Option<Locked<'_>>> {
        let id = self.id.load(Relaxed);
        if id == 0 {
            return Err(Error::Os {
                what: "use an inherited arena",
                source: std::io::Error::other("no descriptor was free at the fork"),
            });
        }
        let Some(ledger) = Ledger::lock(&self.mapping, id, patience)? else { return Ok(None) };
        let mut locked = Locked { local: self.local(), ledger };
        if !locked.local.overdue.is_empty() || locked.local.inheritance.is_due {
            locked.settle()?;
        }
        Ok(Some(locked))
    }

    #[inline]
    pub(crate) fn lock(&self, wait: Wait) -> Result<Locked<'_>> {
        self.attend();
        self.try_lock(Duration::from_micros(500))?.map_or_else(|| self.lock_slowly(wait), Ok)
    }

    /// However short `wait` is, this gives a running process time to finish with the lock.
    #[cold]
    fn lock_slowly(&self, wait: Wait) -> Result<Locked<'_>> {
        let mut delay = Delay::new();
        let cause = || {
            let name = self.mapping.name(self.mapping.header().lock.member());
            format!("{name} is keeping the arena locked. It may have been stopped")
        };
        loop {
            // The lock is let go again, since nobody may wait for the host with it.
            wait.nap(|_| drop(self.try_lock(TICK)))?;
            if let Some(locked) = self.try_lock(Duration::from_micros(500))? {
                return Ok(locked);
            } else if delay.elapsed() > STALL && wait.is_over() {
                return Err(Error::TimedOut(cause()));
            } else if delay.has_become_worrying(wait) {
                wait.warn(&cause())?;
            }
        }
    }

    /// Removes a user from a block.
    pub(crate) fn let_go(&self, start: usize) {
        let mut local = self.local();
        let Entry::Occupied(mut held) = local.held.entry(start) else { return };
        held.get_mut().users -= 1;
        if held.get().users > 0 {
            return;
        }
        let Held { grip, born, .. } = held.remove();
        let is_behind = !local.overdue.is_empty() || local.inheritance.is_due;
        if !local.inheritance.forgo(born) {
            let remainder = local.remainder(born);
            local.overdue.push((grip.hold, remainder));
        }
        drop(local);
        self.catch_up(is_behind);
    }

    /// Ends what is overdue. This never waits for long, since a deleter cannot be interrupted, and
    /// not at all if an earlier one has waited in vain.
    pub(crate) fn catch_up(&self, is_behind: bool) {
        drop(self.try_lock(if is_behind { Duration::ZERO } else { STALL }));
        self.attend();
    }
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

impl Locked<'_> {
    /// The holder for what we take now, unless there are too many.
    #[inline]
    pub(crate) fn us(&mut self) -> Option<usize> {
        let Local { member, forks, holder, .. } = &mut *self.local;
        let tenure = Tenure { member: member.id, born: *forks, until: FOREVER };
        *holder = self.ledger.holder_for(tenure, *holder)?;
        Some(*holder)
    }

    /// Our hold on a block that has a user here.
    pub(crate) fn hold_on(&self, start: usize) -> usize {
        self.local.held[&start].grip.hold
    }

    /// Makes a user of a hold that has just become ours.
    pub(crate) fn keep(&mut self, grip: Grip) -> Result<Grip> {
        let born = self.local.forks;
        let held = self.local.held.entry(grip.span.start).or_insert(Held { grip, users: 0, born });
        held.users += 1;
        if held.grip.hold != grip.hold {
            self.ledger.release(grip.hold)?;
        }
        Ok(held.grip)
    }

    /// Ends the overdue holds, or leaves them to the wards that still need them.
    fn settle(&mut self) -> Result<()> {
        let (mut overdue, mut last) = (mem::take(&mut self.local.overdue), 0);
        while let Some(&(hold, remainder)) = overdue.last() {
            if self.ledger.lasts(remainder) {
                let Some(holder) = self.ledger.holder_for(remainder, last) else { break };
                self.ledger.pass(self.ledger.hold(hold)?, HeldBy::Keeper(holder))?;
                last = holder;
            } else {
                self.ledger.release(hold)?;
            }
            overdue.pop();
        }
        self.local.overdue = overdue;
        if self.local.inheritance.is_due { self.come_of_age() } else { Ok(()) }
    }
}
