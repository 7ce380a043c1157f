//! An arena as one process has it: the mapping, our place in it, and the blocks that we hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::layout::{CHUNK, Hold, Mapping};
use crate::ledger::{HeldBy, Ledger, Span};
use crate::member::Member;
use crate::wait::{TICK, Wait};
use crate::{Error, Result};
use rtorchptr_types::unpoisoned;

/// The lock is held for microseconds. A living process that keeps it this long has been stopped.
pub(crate) const STALL: Duration = Duration::from_secs(1);
/// An arena with no more than this in its heap, and in its table of holds, is left alone.
const NEGLIGIBLE: usize = 2 * CHUNK;

#[derive(Debug)]
pub(crate) struct Arena {
    pub(crate) mapping: Mapping,
    /// Our member's id, or 0 in a forked child that could not be given a member.
    pub(crate) id: AtomicU32,
    /// Taken after the shared lock, so nobody has it while waiting for that.
    local: Mutex<Local>,
    start_sweeper: fn(),
}

#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) member: Member,
    /// By start. We have one hold on a block, however many users it has here.
    pub(crate) held: BTreeMap<usize, Held>,
    /// Holds that we are done with, to be ended by whoever next has the lock.
    overdue: Vec<usize>,
    /// Whether our last wait for an item was short.
    pub(crate) is_brisk: bool,
}

#[derive(Debug)]
pub(crate) struct Held {
    pub(crate) hold: usize,
    pub(crate) users: usize,
    /// Whether a storage has had it. Any other block is only some call's, and no child inherits it.
    pub(crate) is_lent: bool,
    nbytes: usize,
}

impl Local {
    /// Adds a user to the block that has these bytes of the heap.
    pub(crate) fn borrow(&mut self, offset: usize, nbytes: usize) -> Option<Span> {
        let (&start, held) = self.held.range_mut(..=offset).next_back()?;
        (offset - start).checked_add(nbytes).filter(|&end| end <= held.nbytes)?;
        held.users += 1;
        Some(Span { start, nbytes: held.nbytes })
    }
}

/// Both locks. No `Block` may be dropped under them, so what they hand out is a [`Span`].
pub(crate) struct Locked<'a> {
    pub(crate) local: MutexGuard<'a, Local>,
    pub(crate) ledger: Ledger<'a>,
}

impl Arena {
    pub(crate) fn new(mapping: Mapping, start_sweeper: fn()) -> Result<Self> {
        let member = Member::new(&mapping)?;
        let id = AtomicU32::new(member.id);
        let local = Local { member, held: BTreeMap::new(), overdue: Vec::new(), is_brisk: false };
        Ok(Self { mapping, id, local: Mutex::new(local), start_sweeper })
    }

    /// Has it swept, if it has pages worth giving back.
    pub(crate) fn attend(&self) {
        if self.is_worth_sweeping() {
            (self.start_sweeper)();
        }
    }

    pub(crate) fn is_worth_sweeping(&self) -> bool {
        let header = self.mapping.header();
        header.reach.get() > NEGLIGIBLE || header.last_hold.get() > NEGLIGIBLE / size_of::<Hold>()
    }

    pub(crate) fn local(&self) -> MutexGuard<'_, Local> {
        unpoisoned(self.local.lock())
    }

    pub(crate) fn try_lock(&self, patience: Duration) -> Result<Option<Locked<'_>>> {
        let id = self.id.load(Relaxed);
        if id == 0 {
            return Err(Error::Os {
                what: "use an inherited arena",
                source: std::io::Error::other(
                    "at the fork it had no room for another process, or no descriptor was free",
                ),
            });
        }
        let Some(ledger) = Ledger::lock(&self.mapping, id, patience)? else { return Ok(None) };
        let mut local = self.local();
        local.overdue.drain(..).try_for_each(|hold| ledger.release(hold))?;
        Ok(Some(Locked { local, ledger }))
    }

    /// However short `wait` is, this gives a running process time to finish with the lock.
    pub(crate) fn lock(&self, wait: Wait) -> Result<Locked<'_>> {
        self.attend();
        let mut since = None;
        loop {
            if let Some(locked) = self.try_lock(Duration::from_micros(500))? {
                return Ok(locked);
            }
            if since.get_or_insert_with(Instant::now).elapsed() > STALL && wait.is_over() {
                let name = self.mapping.name(self.mapping.header().lock.member());
                return Err(Error::TimedOut(format!(
                    "{name} is keeping the arena locked. It may have been stopped"
                )));
            }
            // The lock is let go again, since nobody may wait for the host with it.
            wait.nap(|_| drop(self.try_lock(TICK)))?;
        }
    }

    /// Removes a user from a block. This never waits for long: a deleter cannot be interrupted.
    pub(crate) fn let_go(&self, start: usize) {
        let mut local = self.local();
        let Entry::Occupied(mut held) = local.held.entry(start) else { return };
        held.get_mut().users -= 1;
        if held.get().users > 0 {
            return;
        }
        let hold = held.remove().hold;
        local.overdue.push(hold);
        let patience = if local.overdue.len() == 1 { STALL } else { Duration::ZERO };
        drop(local);
        drop(self.try_lock(patience));
        self.attend();
    }
}

impl Locked<'_> {
    pub(crate) fn us(&self) -> HeldBy {
        HeldBy::Member(self.local.member.id)
    }

    /// Our hold on a block that has a user here.
    pub(crate) fn hold_on(&self, span: Span) -> usize {
        self.local.held[&span.start].hold
    }

    /// Makes a user of a hold that has just become ours.
    pub(crate) fn keep(&mut self, hold: usize) -> Result<Span> {
        let span = self.ledger.span(self.ledger.hold(hold)?)?;
        let held = self.local.held.entry(span.start);
        let held = held.or_insert(Held { hold, users: 0, is_lent: false, nbytes: span.nbytes });
        held.users += 1;
        if held.hold != hold {
            self.ledger.release(hold)?;
        }
        Ok(span)
    }
}
