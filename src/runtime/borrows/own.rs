//! What lies behind this copy's borrow table. The methods of [`Locked`] say what each function does.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rtorchptr_runtime::borrows::{BorrowId, Borrows, Kind};
use rtorchptr_types::{Access, GeometryRef};

use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{StorageImpl, storage_restrict};
use crate::runtime::lock::{Locked, Protected};
use crate::runtime::table;
use crate::runtime::thread_state::this_thread;

pub(crate) const fn calls() -> table::Borrows {
    table::Borrows {
        is_strict: AtomicBool::new(false),
        changes: AtomicUsize::new(0),
        insert,
        remove,
        guard_on,
        has_earlier_copy,
        begin_change,
        end_change,
        is_changing_elsewhere,
        is_changing_here,
        postpone,
        take_postponed,
        restrict,
        is_restricted,
    }
}

/// A thread, and the addresses of the tensors and storages that it is changing.
type Change = (usize, [usize; 3]);

/// A release that waits until its thread is out of a change.
struct Postponed {
    thread: usize,
    raw: RawDataPtr,
}

// SAFETY: whoever postpones a release promises that it may run on any thread.
unsafe impl Send for Postponed {}

static BORROWS: Protected<Borrows> = Protected::new(Borrows::new());
/// Innermost last.
static CHANGES: Protected<Vec<Change>> = Protected::new(Vec::new());
static POSTPONED: Protected<Vec<Postponed>> = Protected::new(Vec::new());
/// Under strict borrows, how many guards read and how many write each storage, by its address.
static RESTRICTED: Protected<BTreeMap<usize, [usize; 2]>> = Protected::new(BTreeMap::new());

/// Gives [`BorrowId::NONE`] for a conflict.
extern "C" fn insert(
    locked: &mut Locked,
    first: usize,
    geometry: &GeometryRef<'_>,
    kind: Kind,
) -> BorrowId {
    locked.get(&BORROWS).insert(first, geometry, kind).unwrap_or(BorrowId::NONE)
}

extern "C" fn remove(locked: &mut Locked, id: BorrowId) {
    locked.get(&BORROWS).remove(id);
}

extern "C" fn has_earlier_copy(
    locked: &mut Locked,
    first: usize,
    geometry: &GeometryRef<'_>,
    access: Access,
    own: BorrowId,
) -> bool {
    locked.get(&BORROWS).has_earlier_copy(first, geometry, access, own)
}

extern "C" fn guard_on(
    locked: &mut Locked,
    first: usize,
    geometry: &GeometryRef<'_>,
    access: &mut Access,
) -> bool {
    locked.get(&BORROWS).guard_on(first, geometry).map(|found| *access = found).is_some()
}

fn edit_changes(locked: &mut Locked, edit: impl FnOnce(&mut Vec<Change>)) {
    let changes = locked.get(&CHANGES);
    edit(changes);
    table::get().borrows.changes.store(changes.len(), Relaxed);
}

extern "C" fn begin_change(locked: &mut Locked, objects: &[usize; 3]) {
    edit_changes(locked, |changes| changes.push((this_thread(), *objects)));
}

extern "C" fn end_change(locked: &mut Locked) {
    edit_changes(locked, |changes| {
        if let Some(innermost) = changes.iter().rposition(|change| change.0 == this_thread()) {
            changes.remove(innermost);
        }
    });
}

extern "C" fn is_changing_elsewhere(locked: &mut Locked, object: usize) -> bool {
    let has_it = |(thread, objects): &Change| *thread != this_thread() && objects.contains(&object);
    locked.get(&CHANGES).iter().any(has_it)
}

extern "C" fn is_changing_here(locked: &mut Locked) -> bool {
    locked.get(&CHANGES).iter().any(|change| change.0 == this_thread())
}

/// # Safety
/// The caller gives up what `raw` owns, which may be released on any thread.
unsafe extern "C" fn postpone(locked: &mut Locked, raw: RawDataPtr) {
    locked.get(&POSTPONED).push(Postponed { thread: this_thread(), raw });
}

/// Gives one that owns nothing if there is none.
extern "C" fn take_postponed(locked: &mut Locked) -> RawDataPtr {
    let postponed = locked.get(&POSTPONED);
    let first = postponed.iter().position(|release| release.thread == this_thread());
    first.map_or(RawDataPtr::EMPTY, |at| postponed.remove(at).raw)
}

extern "C" fn restrict(locked: &mut Locked, storage: &StorageImpl, access: Access, change: isize) {
    let (restricted, address) = (locked.get(&RESTRICTED), ptr::from_ref(storage).addr());
    let mut guards = restricted.remove(&address).unwrap_or_default();
    guards[access as usize] = guards[access as usize].wrapping_add_signed(change);
    restricted.extend((guards != [0, 0]).then_some((address, guards)));
    let [readers, writers] = guards;
    // SAFETY: we hold the lock, under which alone we change a storage's flags (fact 3).
    unsafe { storage_restrict(storage, readers > 0, writers > 0) };
}

extern "C" fn is_restricted(locked: &mut Locked, storage: &StorageImpl) -> bool {
    locked.get(&RESTRICTED).contains_key(&ptr::from_ref(storage).addr())
}

/// Forgets the threads that a forked child does not have. Their guards stay.
pub(in crate::runtime) fn after_fork(locked: &mut Locked) {
    locked.get(&BORROWS).after_fork();
    edit_changes(locked, |changes| changes.retain(|change| change.0 == this_thread()));
    locked.get(&POSTPONED).retain(|release| release.thread == this_thread());
}
