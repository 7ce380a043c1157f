//! Makes a forked child a holder in its own right.
//!
//! The child inherits our tensors, and our descriptors with their locks. Its holds must exist before
//! the fork, or we could free a block in the meantime. So they are made for a new holder, whose
//! descriptor the child keeps and we close, and the child closes ours.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};

use super::arena::{Arena, Local, Locked, STALL};
use super::holder::Holder;
use super::ledger::Owner;
use super::registry::{self, Registry};
use super::sweep;
use crate::ptr::at_fork;

struct Frozen {
    arenas: Vec<Bequest>,
    _registry: MutexGuard<'static, Registry>,
}

struct Bequest {
    /// Borrows from `arena`, and so is dropped first.
    local: MutexGuard<'static, Local>,
    /// The child's holder, and its hold on each lent block in order.
    heir: Option<(Holder, Vec<usize>)>,
    arena: Arc<Arena>,
}

thread_local! {
    static FROZEN: Cell<Option<Frozen>> = const { Cell::new(None) };
}

at_fork!(before, in_parent, in_child);

extern "C" fn before() {
    let registry = registry::lock();
    let frozen = Frozen { arenas: registry.arenas().map(bequeath).collect(), _registry: registry };
    FROZEN.try_with(|slot| slot.set(Some(frozen))).ok();
}

fn bequeath(arena: Arc<Arena>) -> Bequest {
    // SAFETY: the result keeps `arena` for longer than the guard.
    let lasting = unsafe { &*Arc::as_ptr(&arena) };
    let (heir, mut local) = match lasting.try_lock(5 * STALL) {
        Ok(Some(locked)) => (heir(&locked), locked.local),
        _ => (None, lasting.local()),
    };
    if heir.is_none() {
        // The child will lean on our holder, so neither of us may ever end these holds.
        local.held.values_mut().for_each(|held| held.users += 1);
    }
    Bequest { local, heir, arena }
}

fn heir(Locked { local, ledger }: &Locked<'_>) -> Option<(Holder, Vec<usize>)> {
    // Children seldom end their holds, so those of earlier ones would pile up.
    ledger.reap().ok()?;
    if !ledger.has_holds(local.held.len()) {
        return None;
    }
    let holder = Holder::new(ledger).ok()?;
    let lent = local.held.values().filter(|held| held.is_lent);
    let share = lent.map(|held| ledger.share(held.hold, Owner::Holder(holder.id)));
    let holds = share.collect::<Result<_, _>>().ok()?;
    Some((holder, holds))
}

extern "C" fn in_parent() {
    FROZEN.try_with(Cell::take).ok();
}

extern "C" fn in_child() {
    sweep::after_fork_in_child();
    let Ok(Some(mut frozen)) = FROZEN.try_with(Cell::take) else { return };
    for Bequest { local, heir, arena } in &mut frozen.arenas {
        arena.id.store(heir.as_ref().map_or(0, |(holder, _)| holder.id), Relaxed);
        if let Some((holder, holds)) = heir.take() {
            holder.sign();
            local.holder = holder;
            local.held.retain(|_, held| held.is_lent);
            local.held.values_mut().zip(holds).for_each(|(held, hold)| held.hold = hold);
        }
    }
}
