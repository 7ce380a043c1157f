//! The arena's lock and events, in the orders that processes could take and with the stale values
//! that a weakly ordered processor could give them. `make loom` runs this.
#![cfg(loom)]

#[path = "../../src/shared/futex.rs"]
mod futex;
mod futex_calls;

use std::sync::Arc;
use std::time::Duration;

use futex::{Event, Lock, Taken};
use loom::cell::UnsafeCell;
use loom::thread;

const DEAD: u32 = 9;
/// A lock that `DEAD` has, and that somebody is waiting for.
const AWAITED_IN_VAIN: u32 = DEAD | (Lock::MAX_ID + 1);

/// loom fails the test if two uses of `ledger` conflict and neither comes before the other.
#[derive(Default)]
struct Arena {
    lock: Lock,
    arrival: Event,
    ledger: UnsafeCell<u32>,
}

impl Arena {
    fn take(&self, id: u32) -> Taken {
        let taken = self.lock.take(id, Duration::MAX, |id| id != DEAD).unwrap();
        assert_eq!(self.lock.member(), id);
        taken
    }

    /// Gives the new number of items. The caller has the lock.
    fn add(&self, items: u32) -> u32 {
        // SAFETY: that the lock excludes all others is what is being checked.
        self.ledger.with_mut(|count| unsafe {
            *count += items;
            *count
        })
    }

    fn send(&self, id: u32) -> Taken {
        let taken = self.take(id);
        self.add(1);
        let is_awaited = self.arrival.fire();
        self.lock.release();
        if is_awaited {
            self.arrival.wake();
        }
        taken
    }

    fn await_item(&self, id: u32) {
        loop {
            self.take(id);
            let sleep = (self.add(0) == 0).then(|| self.arrival.arm());
            self.lock.release();
            let Some(sleep) = sleep else { return };
            sleep(Duration::MAX);
        }
    }
}

/// Runs `test` in every order in which threads are interrupted up to that many times.
fn check(preemptions: usize, test: fn(&Arc<Arena>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        futex_calls::start();
        test(&Arc::default());
    });
}

/// Has members 2 and up do `theirs` while this thread does `ours`.
fn together<R: 'static>(
    arena: &Arc<Arena>,
    others: u32,
    theirs: fn(&Arena, u32) -> R,
    ours: impl FnOnce(),
) -> Vec<R> {
    let start = |id| {
        let arena = arena.clone();
        thread::spawn(move || theirs(&arena, id))
    };
    let members = Vec::from_iter((2..2 + others).map(start));
    ours();
    members.into_iter().map(|member| member.join().unwrap()).collect()
}

#[test]
fn each_member_sees_what_the_last_one_wrote() {
    check(4, |arena| {
        together(arena, 1, Arena::send, || _ = arena.send(1));
        assert_eq!(arena.add(0), 2);
    });
}

#[test]
fn every_sleeper_gets_the_lock_in_turn() {
    check(2, |arena| {
        arena.take(1);
        together(arena, 2, Arena::send, || arena.lock.release());
        assert_eq!(arena.add(0), 2);
    });
}

#[test]
fn only_one_survivor_takes_the_lock_from_the_dead() {
    check(2, |arena| {
        arena.take(DEAD);
        let taken = together(arena, 2, Arena::send, || futex_calls::expire(AWAITED_IN_VAIN));
        assert_eq!(taken.iter().filter(|&it| *it == Taken::FromTheDead).count(), 1);
        assert_eq!(arena.add(0), 2);
    });
}

#[test]
fn a_receiver_never_sleeps_through_an_item() {
    check(3, |arena| _ = together(arena, 1, Arena::await_item, || _ = arena.send(1)));
}

#[test]
fn an_item_wakes_every_receiver() {
    check(2, |arena| _ = together(arena, 2, Arena::await_item, || _ = arena.send(1)));
}
