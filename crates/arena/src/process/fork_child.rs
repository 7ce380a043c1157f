//! Makes a forked child a member in its own right, with no shared lock and no new hold.
//!
//! The child inherits our tensors, and our descriptors with their locks. Before the fork we make a
//! member for it, which locks a byte that stands for this fork. Our holds of that moment last while
//! that byte is locked. The child keeps that member's descriptor and closes ours.
//!
//! Most children never drop what they inherit. One that does takes holds of its own on the rest, and
//! unlocks the byte.

#![expect(unsafe_code)]

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use super::arena::{Arena, Held, Inheritance, Local, Locked};
use crate::Result;
use crate::shared::ledger::{HeldBy, SPACE};
use crate::shared::mapping::Mapping;
use crate::shared::member::{Fork, Member};

impl Locked<'_> {
    /// Replaces the inherited holds with our own, unless that would take more than half of the spare holds.
    #[cold]
    pub(crate) fn take_own_holds(&mut self) -> Result<()> {
        self.local.inheritance.needs_own_holds = false;
        let has_space = self.local.inheritance.blocks <= self.ledger.spare_holds() / 2;
        let Some(group) = self.own_group().filter(|_| has_space) else { return Ok(()) };
        let Local { member, forks, held, inheritance, .. } = &mut *self.local;
        for held in held.values_mut().filter(|held| held.first_fork < inheritance.before) {
            held.raw.hold = self.ledger.share(held.raw.hold, HeldBy::User(group))?;
            held.first_fork = *forks;
            inheritance.blocks -= 1;
        }
        if !inheritance.child_shares_locks {
            inheritance.forks.drain(..).for_each(|fork| member.unlock_fork(fork));
        }
        self.ledger.fire(SPACE);
        Ok(())
    }
}

/// What a parent has prepared for its child in one arena.
pub(crate) struct ForkState {
    /// Borrows from `arena`, and so is dropped first.
    local: MutexGuard<'static, Local>,
    /// The forks that the child must lock: those that we have locked, and last this one.
    forks: Vec<Fork>,
    child: Option<Member>,
    arena: Arc<Arena>,
}

/// Called in the parent, just before the fork.
pub(crate) fn prepare_fork(arena: Arc<Arena>) -> ForkState {
    // SAFETY: the result keeps `arena` for longer than the guard.
    let mut local = unsafe { &*Arc::as_ptr(&arena) }.local();
    let (mut forks, mut child) = (Vec::new(), None);
    if !local.held.is_empty() {
        forks.clone_from(&local.inheritance.forks);
        forks.push(Fork { member: local.member.id, number: local.forks });
        local.forks += 1;
    }
    if arena.id.load(Relaxed) != 0 {
        child = child_member(&arena.mapping, &forks).ok();
        if let (None, Some(&fork)) = (&child, forks.last()) {
            // The child shares our descriptor, and unlocks this once it has one of its own.
            if local.member.lock_fork(fork).is_err() {
                // The process has closed it. So the child keeps our member alive, and that its holds.
                local.member.share_anchor();
                local.held.values_mut().for_each(Held::keep_for_good);
            }
            local.inheritance.child_shares_locks = true;
        }
    }
    ForkState { local, forks, child, arena }
}

fn child_member(mapping: &Mapping, forks: &[Fork]) -> Result<Member> {
    let member = Member::new(mapping)?;
    forks.iter().try_for_each(|&fork| member.lock_fork(fork)).map(|()| member)
}

impl ForkState {
    /// Called in the child.
    pub(crate) fn inherit(&mut self) {
        let Self { local, forks, child, arena } = self;
        let is_late = child.is_none() && arena.id.load(Relaxed) != 0;
        let child = if is_late { child_member(&arena.mapping, forks).ok() } else { child.take() };
        arena.id.store(child.as_ref().map_or(0, |member| member.id), Relaxed);
        arena.receivers.iter().for_each(|receiver| receiver.store(0, Relaxed));
        if let Some(mut member) = child {
            if let Some(&fork) = forks.last().filter(|_| is_late) {
                local.member.unlock_fork(fork);
            }
            member.sign();
            member.anchor();
            local.member = member;
        }
        local.dropped.clear();
        let (forks, before, blocks) = (mem::take(forks), local.forks, local.held.len());
        local.inheritance = Inheritance { forks, before, blocks, ..Inheritance::default() };
    }
}
