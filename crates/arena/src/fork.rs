//! Makes a forked child a member in its own right.
//!
//! The child inherits our tensors, and our descriptors with their locks. Its holds must exist before
//! the fork, or we could free a block in the meantime. So they are made for a new member, whose
//! descriptor the child keeps and we close, and the child closes ours.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use crate::arena::{Arena, Local, Locked, STALL};
use crate::ledger::HeldBy;
use crate::member::Member;

pub(crate) struct Bequest {
    /// Borrows from `arena`, and so is dropped first.
    local: MutexGuard<'static, Local>,
    /// The child's member, and its hold on each lent block in order.
    heir: Option<(Member, Vec<usize>)>,
    arena: Arc<Arena>,
}

pub(crate) fn bequeath(arena: Arc<Arena>) -> Bequest {
    // SAFETY: the result keeps `arena` for longer than the guard.
    let lasting = unsafe { &*Arc::as_ptr(&arena) };
    let (heir, mut local) = match lasting.try_lock(5 * STALL) {
        Ok(Some(locked)) => (heir(&locked), locked.local),
        _ => (None, lasting.local()),
    };
    if heir.is_none() {
        // The child will lean on our member, so neither of us may ever end these holds.
        local.held.values_mut().for_each(|held| held.users += 1);
    }
    Bequest { local, heir, arena }
}

fn heir(Locked { local, ledger }: &Locked<'_>) -> Option<(Member, Vec<usize>)> {
    // Children seldom end their holds, so those of earlier ones would pile up.
    ledger.reap().ok()?;
    if !ledger.has_holds(local.held.len()) {
        return None;
    }
    let member = Member::new(ledger).ok()?;
    let lent = local.held.values().filter(|held| held.is_lent);
    let share = lent.map(|held| ledger.share(held.hold, HeldBy::Member(member.id)));
    let holds = share.collect::<Result<_, _>>().ok()?;
    Some((member, holds))
}

impl Bequest {
    /// Called in the child.
    pub(crate) fn inherit(&mut self) {
        let Self { local, heir, arena } = self;
        arena.id.store(heir.as_ref().map_or(0, |(member, _)| member.id), Relaxed);
        if let Some((member, holds)) = heir.take() {
            member.sign();
            local.member = member;
            local.held.retain(|_, held| held.is_lent);
            local.held.values_mut().zip(holds).for_each(|(held, hold)| held.hold = hold);
        }
    }
}
