//! An arena as one process has it: the mapping, our place in it, and the blocks that we hold.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, ptr};

use rtorchptr_types::unpoisoned;

use super::raw_block::RawBlock;
use crate::fork::Reserve;
use crate::shared::layout::Hold;
use crate::shared::ledger::{HeldBy, Ledger};
use crate::shared::mapping::Mapping;
use crate::shared::member::{FOREVER, Fork, Lifetime, Member};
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
    /// Whether our last wait for an item was short, so that the next one should spin first.
    pub(crate) should_spin: AtomicBool,
    /// For each side, the thread of ours that last received from it.
    pub(crate) receivers: [AtomicUsize; 2],
    /// Such a thread may go ahead of the waiters up to this position, who may be waiting for it.
    pub(crate) passed: AtomicUsize,
    start_sweeper: fn(),
    _reserve: Arc<Reserve>,
}

#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) member: Member,
    /// How many times we, and those that we were forked from, have forked.
    pub(crate) forks: u32,
    /// The index at which our hold group was last found.
    group: usize,
    /// By start. We have one hold on a block, however many users it has here.
    pub(crate) held: BTreeMap<usize, Held>,
    /// Holds that we are done with, to be ended by whoever next has the lock.
    pub(crate) dropped: Vec<(usize, Lifetime)>,
    pub(crate) inheritance: Inheritance,
}

#[derive(Debug)]
pub(crate) struct Held {
    pub(crate) raw: RawBlock,
    users: usize,
    /// How many times we had forked when we took it. Children of later forks inherit it.
    pub(crate) first_fork: u32,
}

impl Held {
    pub(crate) fn keep_for_good(&mut self) {
        self.users += 1;
    }
}

impl Local {
    /// Adds a user to the block that has these bytes of the heap.
    pub(crate) fn borrow(&mut self, offset: usize, nbytes: usize) -> Option<RawBlock> {
        let (&start, held) = self.held.range_mut(..=offset).next_back()?;
        (offset - start).checked_add(nbytes).filter(|&end| end <= held.raw.span.nbytes)?;
        held.users += 1;
        Some(held.raw)
    }

    /// How long a hold that we drop now must last: while a child that inherited it lives.
    pub(crate) fn remaining_lifetime(&self, first_fork: u32) -> Lifetime {
        Lifetime { member: self.member.id, first_fork, until: self.forks }
    }
}

/// Both locks. No `Block` may be dropped under them, so what they hand out is a [`RawBlock`].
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
        let mut member = Member::new(&mapping)?;
        member.anchor();
        Ok(Self {
            id: AtomicU32::new(member.id),
            local: Mutex::new(Local {
                member,
                forks: 0,
                group: 0,
                held: BTreeMap::new(),
                dropped: Vec::new(),
                inheritance: Inheritance::default(),
            }),
            mapping,
            should_spin: AtomicBool::new(false),
            receivers: Default::default(),
            passed: AtomicUsize::new(0),
            start_sweeper,
            _reserve: reserve,
        })
    }

    /// Starts the sweeping thread, if this arena has pages worth giving back.
    #[inline]
    pub(crate) fn start_sweeper_if_needed(&self) {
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

    /// Whether others can still be given it. They cannot once the process has closed its descriptors.
    pub(crate) fn is_open(&self) -> bool {
        self.id.load(Relaxed) != 0 && self.local().member.file.number().is_some()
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
                source: std::io::Error::other(
                    "its descriptor was closed, or none was free, at the fork",
                ),
            });
        }
        let Some(ledger) = Ledger::lock(&self.mapping, id, patience)? else { return Ok(None) };
        let mut locked = Locked { local: self.local(), ledger };
        if !locked.local.dropped.is_empty() || locked.local.inheritance.needs_own_holds {
            locked.release_dropped()?;
        }
        Ok(Some(locked))
    }

    #[inline]
    pub(crate) fn lock(&self, wait: Wait) -> Result<Locked<'_>> {
        self.start_sweeper_if_needed();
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
            // The lock is let go again, since the wait's hooks may block, as for the GIL.
            wait.sleep(|_| drop(self.try_lock(TICK)))?;
            if let Some(locked) = self.try_lock(Duration::from_micros(500))? {
                return Ok(locked);
            } else if delay.elapsed() > STALL && wait.is_over() {
                return Err(Error::TimedOut(cause()));
            } else if delay.is_time_to_warn(wait) {
                wait.warn(&cause())?;
            }
        }
    }

    /// Removes a user from a block.
    pub(crate) fn remove_user(&self, start: usize) {
        let mut local = self.local();
        let Entry::Occupied(mut held) = local.held.entry(start) else { return };
        held.get_mut().users -= 1;
        if held.get().users > 0 {
            return;
        }
        let Held { raw, first_fork, .. } = held.remove();
        let is_behind = !local.dropped.is_empty() || local.inheritance.needs_own_holds;
        if !local.inheritance.drop_block(first_fork) {
            let remaining_lifetime = local.remaining_lifetime(first_fork);
            local.dropped.push((raw.hold, remaining_lifetime));
        }
        drop(local);
        self.try_release_dropped(is_behind);
    }

    /// Takes the lock, which ends the holds that we have dropped. A deleter cannot be interrupted, so
    /// this waits only briefly, and not at all if an earlier call has timed out.
    pub(crate) fn try_release_dropped(&self, is_behind: bool) {
        drop(self.try_lock(if is_behind { Duration::ZERO } else { STALL }));
        self.start_sweeper_if_needed();
    }
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| ptr::from_ref(mark).addr())
}

impl Locked<'_> {
    /// The hold group for what we take now, unless the table of groups is full.
    #[inline]
    pub(crate) fn own_group(&mut self) -> Option<usize> {
        let Local { member, forks, group, .. } = &mut *self.local;
        let lifetime = Lifetime { member: member.id, first_fork: *forks, until: FOREVER };
        *group = self.ledger.group_for(lifetime, *group)?;
        Some(*group)
    }

    /// Our hold on a block that has a user here.
    pub(crate) fn hold_on(&self, start: usize) -> usize {
        self.local.held[&start].raw.hold
    }

    /// Counts a user of a hold that has just become ours. A second hold on one block is ended.
    pub(crate) fn keep(&mut self, raw: RawBlock) -> Result<RawBlock> {
        let first_fork = self.local.forks;
        let held =
            self.local.held.entry(raw.span.start).or_insert(Held { raw, users: 0, first_fork });
        held.users += 1;
        if held.raw.hold != raw.hold {
            self.ledger.release(raw.hold)?;
        }
        Ok(held.raw)
    }

    /// Ends the holds that we have dropped, or keeps them for the forked children that need them.
    fn release_dropped(&mut self) -> Result<()> {
        let (mut dropped, mut last) = (mem::take(&mut self.local.dropped), 0);
        while let Some(&(hold, remaining_lifetime)) = dropped.last() {
            if self.ledger.lasts(remaining_lifetime) {
                let Some(group) = self.ledger.group_for(remaining_lifetime, last) else { break };
                self.ledger.pass(self.ledger.hold(hold)?, HeldBy::User(group))?;
                last = group;
            } else {
                self.ledger.release(hold)?;
            }
            dropped.pop();
        }
        self.local.dropped = dropped;
        if self.local.inheritance.needs_own_holds { self.take_own_holds() } else { Ok(()) }
    }
}

/// The blocks that a forked child has by the holds of its ancestors. See `fork_child.rs`.
#[derive(Debug, Default)]
pub(crate) struct Inheritance {
    /// The forks whose locks keep those holds alive.
    pub(crate) forks: Vec<Fork>,
    /// A block is inherited if its `first_fork` is below this.
    pub(crate) before: u32,
    pub(crate) blocks: usize,
    /// Whether we have dropped one. It can be freed only once we have our own holds on the rest.
    pub(crate) needs_own_holds: bool,
    /// Whether a child that could not be given a member is relying on our locks.
    pub(crate) child_shares_locks: bool,
}

impl Inheritance {
    /// Drops a block if it is inherited, and returns whether it was.
    fn drop_block(&mut self, first_fork: u32) -> bool {
        let is_inherited = first_fork < self.before;
        self.blocks -= usize::from(is_inherited);
        self.needs_own_holds |= is_inherited;
        is_inherited
    }
}
