//! The borrows under their lock.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::thread;
use rtorchptr_runtime::borrows::{Borrower, Borrows, Kind};
use rtorchptr_runtime::{SpinLock, back_off};
use rtorchptr_types::{Access, DType, Geometry};

#[derive(Default)]
struct Process {
    lock: SpinLock,
    borrows: UnsafeCell<Borrows>,
    /// A waiting copy watches this, which orders nothing. If it kept taking the lock, loom would
    /// follow for ever the schedule in which the other thread always finds that taken.
    has_any_ended: AtomicBool,
    memory: [UnsafeCell<u8>; 3],
}

impl Process {
    fn table<R>(&self, f: impl FnOnce(&mut Borrows) -> R) -> R {
        let _locked = self.lock.lock();
        // SAFETY: we hold the lock, which is what is being checked.
        self.borrows.with_mut(|borrows| f(unsafe { &mut *borrows }))
    }

    /// Uses `bytes` under a borrow, and returns whether it got one.
    fn visit(&self, bytes: Range<usize>, access: Access, borrower: Borrower) -> bool {
        let geometry = Geometry::contiguous(DType::U8, &[bytes.len()]).unwrap();
        let (geometry, kind) = (geometry.by_ref(), Kind { access, borrower });
        let Some(id) = self.table(|borrows| borrows.insert(bytes.start, &geometry, kind)) else {
            return false;
        };
        while self.table(|borrows| borrows.has_earlier_copy(bytes.start, &geometry, access, id)) {
            while !self.has_any_ended.load(Relaxed) {
                back_off(0);
            }
        }
        for byte in &self.memory[bytes] {
            match access {
                Access::Read => byte.with(|_| ()),
                Access::Write => byte.with_mut(|_| ()),
            }
        }
        self.table(|borrows| borrows.remove(id));
        self.has_any_ended.store(true, Relaxed);
        true
    }
}

fn race(
    borrowers: [Borrower; 2],
    first: (Range<usize>, Access),
    second: (Range<usize>, Access),
    may_conflict: bool,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(4);
    builder.check(move || {
        let process = Arc::new(Process::default());
        let (other, (bytes, access)) = (process.clone(), first.clone());
        let thread = thread::spawn(move || other.visit(bytes, access, borrowers[0]));
        let granted =
            [process.visit(second.0.clone(), second.1, borrowers[1]), thread.join().unwrap()];
        assert!(if may_conflict { granted.contains(&true) } else { granted == [true; 2] });
        assert!(process.visit(0..3, Access::Write, Borrower::GUARD));
    });
}

#[test]
fn overlapping_writers_never_meet() {
    race([Borrower::GUARD; 2], (0..2, Access::Write), (1..3, Access::Write), true);
}

#[test]
fn a_reader_never_meets_a_writer() {
    race([Borrower::GUARD; 2], (0..3, Access::Read), (1..2, Access::Write), true);
}

#[test]
fn readers_and_disjoint_writers_are_never_refused() {
    race([Borrower::GUARD; 2], (0..3, Access::Read), (0..3, Access::Read), false);
    race([Borrower::GUARD; 2], (0..1, Access::Write), (1..3, Access::Write), false);
}

#[test]
fn overlapping_copies_take_turns_and_neither_is_refused() {
    race([Borrower::COPY; 2], (0..2, Access::Write), (1..3, Access::Write), false);
    race([Borrower::COPY; 2], (0..3, Access::Read), (1..2, Access::Write), false);
}

#[test]
fn a_copy_never_meets_a_guard() {
    race([Borrower::COPY, Borrower::GUARD], (0..2, Access::Write), (1..3, Access::Read), true);
}
