//! What lies behind this copy's borrow table. Only that of the first copy in a process is used.

use std::cell::{Cell, UnsafeCell};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rtorchptr_types::borrows::{BorrowId, Borrows, Kind};
use rtorchptr_types::{Access, GeometryRef, SpinLock};

use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::storage::{StorageImpl, storage_restrict};

pub(super) static LOCK: SpinLock = SpinLock::new();
/// The length of `changes`, which can be read without a call.
pub(super) static CHANGES: AtomicUsize = AtomicUsize::new(0);

/// A value that only the holder of the borrow table's lock may reach.
pub(crate) struct Protected<T>(pub(super) UnsafeCell<T>);

// SAFETY: one thread at a time reaches it.
unsafe impl<T: Send> Sync for Protected<T> {}

impl<T> Protected<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }
}

type Thread = libc::pthread_t;

struct State {
    borrows: Borrows,
    /// The tensors and storages that threads are changing, by address. Innermost last.
    changes: Vec<(Thread, [usize; 3])>,
    /// Releases that wait until their thread is out of a change.
    postponed: Vec<(Thread, RawDataPtr)>,
    /// Under strict borrows, how many guards read and how many write each storage.
    restricted: BTreeMap<usize, [usize; 2]>,
}

// SAFETY: whoever postpones a release promises that it may run on any thread.
unsafe impl Send for State {}

static STATE: Protected<State> = Protected::new(State {
    borrows: Borrows::new(),
    changes: Vec::new(),
    postponed: Vec::new(),
    restricted: BTreeMap::new(),
});

/// # Safety
/// The caller holds [`LOCK`].
#[inline]
unsafe fn with<R>(f: impl FnOnce(&mut State) -> R) -> R {
    // SAFETY: the caller holds the lock, and nothing here calls this twice at once.
    f(unsafe { &mut *STATE.0.get() })
}

fn this_thread() -> Thread {
    // SAFETY: it always succeeds.
    unsafe { libc::pthread_self() }
}

/// Gives [`BorrowId::NONE`] for a conflict.
///
/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn insert(
    first: usize,
    geometry: &GeometryRef<'_>,
    kind: Kind,
) -> BorrowId {
    // SAFETY: the caller's promise.
    unsafe { with(|state| state.borrows.insert(first, geometry, kind).unwrap_or(BorrowId::NONE)) }
}

/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn remove(id: BorrowId) {
    // SAFETY: the caller's promise.
    unsafe { with(|state| state.borrows.remove(id)) }
}

/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn begin_change(objects: &[usize; 3]) {
    // SAFETY: the caller's promise.
    unsafe { with_changes(|changes| changes.push((this_thread(), *objects))) }
}

/// Ends this thread's innermost change.
///
/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn end_change() {
    let is_ours = |change: &(Thread, _)| change.0 == this_thread();
    // SAFETY: the caller's promise.
    unsafe {
        with_changes(|changes| _ = changes.iter().rposition(is_ours).map(|at| changes.remove(at)))
    }
}

/// # Safety
/// The caller holds [`LOCK`].
unsafe fn with_changes(f: impl FnOnce(&mut Vec<(Thread, [usize; 3])>)) {
    let edit = |state: &mut State| {
        f(&mut state.changes);
        CHANGES.store(state.changes.len(), Relaxed);
    };
    // SAFETY: the caller's promise.
    unsafe { with(edit) }
}

/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn is_changing_elsewhere(object: usize) -> bool {
    let has_it =
        |(thread, objects): &(_, [_; 3])| *thread != this_thread() && objects.contains(&object);
    // SAFETY: the caller's promise.
    unsafe { with(|state| state.changes.iter().any(has_it)) }
}

/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn is_changing_here() -> bool {
    // SAFETY: the caller's promise.
    unsafe { with(|state| state.changes.iter().any(|change| change.0 == this_thread())) }
}

/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn postpone(raw: RawDataPtr) {
    // SAFETY: the caller's promise.
    unsafe { with(|state| state.postponed.push((this_thread(), raw))) }
}

/// The first release that this thread has postponed, or one that owns nothing.
///
/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn take_postponed() -> RawDataPtr {
    let take = |state: &mut State| {
        let first = state.postponed.iter().position(|release| release.0 == this_thread());
        first.map_or(RawDataPtr::EMPTY, |at| state.postponed.remove(at).1)
    };
    // SAFETY: the caller's promise.
    unsafe { with(take) }
}

/// Counts a guard in or out, and has torch refuse whatever the guards on `storage` rule out.
///
/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe extern "C" fn restrict(storage: &StorageImpl, access: Access, change: isize) {
    let address = ptr::from_ref(storage).addr();
    let count = |state: &mut State| {
        let mut guards = state.restricted.remove(&address).unwrap_or_default();
        guards[access as usize] = guards[access as usize].wrapping_add_signed(change);
        state.restricted.extend((guards != [0, 0]).then_some((address, guards)));
        guards
    };
    // SAFETY: the caller's promise.
    unsafe {
        let [readers, writers] = with(count);
        storage_restrict(storage, readers > 0, writers > 0);
    }
}

/// Forgets the threads that a forked child does not have. Their guards stay.
///
/// # Safety
/// The caller holds [`LOCK`].
pub(super) unsafe fn after_fork() {
    // SAFETY: the caller's promise.
    unsafe {
        with_changes(|changes| changes.retain(|change| change.0 == this_thread()));
        with(|state| state.postponed.retain(|release| release.0 == this_thread()));
    }
}

/// The context that this thread is releasing of its own accord. The pointer is valid on it only.
pub(super) extern "C" fn releasing() -> *const Cell<*mut c_void> {
    thread_local!(static CONTEXT: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) });
    CONTEXT.with(ptr::from_ref)
}
