//! Makes a forked child a member in its own right, with no shared lock and no new hold.
//!
//! The child inherits our tensors, and our descriptors with their locks. Before the fork we make a
//! member for it, which is our ward: our holds of that moment last as long as it does. The child
//! keeps that descriptor and closes ours. Most children never let go of what they inherit. One that
//! does takes holds of its own on the rest, and ceases to be a ward.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use crate::Result;
use crate::arena::{Arena, Local, Locked};
use crate::inheritance::Inheritance;
use crate::ledger::{HeldBy, ROOM};
use crate::mapping::Mapping;
use crate::member::{Fork, Member};

impl Locked<'_> {
    /// Ceases to be a ward, unless that would take more than half of the spare holds.
    #[cold]
    pub(crate) fn come_of_age(&mut self) -> Result<()> {
        self.local.inheritance.is_due = false;
        let has_room = self.local.inheritance.blocks <= self.ledger.spare_holds() / 2;
        let Some(holder) = self.us().filter(|_| has_room) else { return Ok(()) };
        let Local { member, forks, held, inheritance, .. } = &mut *self.local;
        for held in held.values_mut().filter(|held| held.born < inheritance.before) {
            held.grip.hold = self.ledger.share(held.grip.hold, HeldBy::Keeper(holder))?;
            held.born = *forks;
            inheritance.blocks -= 1;
        }
        if !inheritance.is_entailed {
            inheritance.forks.drain(..).for_each(|fork| member.cease_to_be_ward(fork));
        }
        self.ledger.fire(ROOM);
        Ok(())
    }
}

pub(crate) struct Bequest {
    /// Borrows from `arena`, and so is dropped first.
    local: MutexGuard<'static, Local>,
    /// Those that the child is a ward of. The last is this one, unless there are none.
    forks: Vec<Fork>,
    heir: Option<Member>,
    arena: Arc<Arena>,
}

pub(crate) fn bequeath(arena: Arc<Arena>) -> Bequest {
    // SAFETY: the result keeps `arena` for longer than the guard.
    let mut local = unsafe { &*Arc::as_ptr(&arena) }.local();
    let (mut forks, mut heir) = (Vec::new(), None);
    if !local.held.is_empty() {
        forks.clone_from(&local.inheritance.forks);
        forks.push(Fork { member: local.member.id, number: local.forks });
        local.forks += 1;
    }
    if arena.id.load(Relaxed) != 0 {
        heir = ward(&arena.mapping, &forks).ok();
        if let (None, Some(&fork)) = (&heir, forks.last()) {
            // The child shares our descriptor, and unlocks this once it has one of its own.
            local.member.become_ward(fork).ok();
            local.inheritance.is_entailed = true;
        }
    }
    Bequest { local, forks, heir, arena }
}

fn ward(mapping: &Mapping, forks: &[Fork]) -> Result<Member> {
    let member = Member::new(mapping)?;
    forks.iter().try_for_each(|&fork| member.become_ward(fork)).map(|()| member)
}

impl Bequest {
    /// Called in the child.
    pub(crate) fn inherit(&mut self) {
        let Self { local, forks, heir, arena } = self;
        let is_late = heir.is_none() && arena.id.load(Relaxed) != 0;
        let heir = if is_late { ward(&arena.mapping, forks).ok() } else { heir.take() };
        arena.id.store(heir.as_ref().map_or(0, |member| member.id), Relaxed);
        arena.receivers.iter().for_each(|receiver| receiver.store(0, Relaxed));
        if let Some(member) = heir {
            if let Some(&fork) = forks.last().filter(|_| is_late) {
                local.member.cease_to_be_ward(fork);
            }
            member.sign();
            local.member = member;
        }
        local.overdue.clear();
        let (forks, before, blocks) = (mem::take(forks), local.forks, local.held.len());
        local.inheritance = Inheritance { forks, before, blocks, ..Inheritance::default() };
    }
}
