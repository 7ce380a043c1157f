//! The state that must exist once in a process, however many extensions link this crate.
//!
//! Each copy of the crate starts on its own state. Under Python the first one publishes its table in
//! a capsule and the others adopt it, so they have one release thread, one table of range locks and one set
//! of counters. Copies may come from different compilers, so the table is plain C.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::backlog::{self, Sequence};
use super::deleter;
use super::range_table::{self, Request};
use super::statistics::{TOTALS, Totals};
use crate::Counters;
use crate::ffi::data_ptr::RawDataPtr;

/// Any change to this or to a type in it needs a new capsule name, in `python/torch.rs`.
#[repr(C)]
pub(crate) struct Runtime {
    pub(super) totals: &'static Totals,
    pub(super) depth: extern "C" fn() -> *const Cell<u32>,
    pub(super) push: unsafe extern "C" fn(RawDataPtr),
    pub(super) next_sequence: extern "C" fn() -> Sequence,
    pub(super) wait_for: extern "C" fn(Sequence, u64) -> c_int,
    pub(super) run_batch: extern "C" fn(),
    pub(super) promise: extern "C" fn() -> Sequence,
    pub(super) run: unsafe extern "C" fn(Sequence, RawDataPtr),
    pub(super) lock_ranges: unsafe extern "C" fn(*const Request, usize) -> u64,
    pub(super) unlock_ranges: extern "C" fn(u64),
    singletons: &'static [AtomicPtr<c_void>; SINGLETONS],
}

/// What the capabilities above this layer keep once in a process.
#[derive(Clone, Copy)]
pub(crate) enum Singleton {
    Streams,
    FlushVeto,
    DeviceCopies,
    OrderedDeleter,
    PendingBytes,
    DeviceShares,
    LargeCopyWarning,
}

const SINGLETONS: usize = 8;
static OWN_SINGLETONS: [AtomicPtr<c_void>; SINGLETONS] =
    [const { AtomicPtr::new(null_mut()) }; SINGLETONS];

impl Singleton {
    /// The table of the copy that asked first, which may be `ours`.
    ///
    /// # Safety
    /// Every caller gives this singleton the same `T`, which is plain C.
    #[inline]
    pub(crate) unsafe fn get<T: Sync>(self, ours: &'static T) -> &'static T {
        let slot = &get().singletons[self as usize];
        let mut first = slot.load(Acquire);
        if first.is_null() {
            first = offer(slot, std::ptr::from_ref(ours).cast_mut().cast());
        }
        // SAFETY: only `&'static T`s are stored there.
        unsafe { &*first.cast() }
    }

    /// As [`get`](Self::get), if any copy has asked yet.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    pub(crate) unsafe fn peek<T: Sync>(self) -> Option<&'static T> {
        // SAFETY: only `&'static T`s are stored there.
        unsafe { get().singletons[self as usize].load(Acquire).cast::<T>().as_ref() }
    }
}

/// Fills `slot` if it is empty, and returns what it holds.
fn offer(slot: &AtomicPtr<c_void>, table: *mut c_void) -> *mut c_void {
    slot.compare_exchange(null_mut(), table, AcqRel, Acquire).err().unwrap_or(table)
}

pub(crate) static OWN: Runtime = Runtime {
    totals: &TOTALS,
    depth: deleter::depth,
    push: backlog::push,
    next_sequence: backlog::next_sequence,
    wait_for: backlog::wait_for,
    run_batch: backlog::run_batch,
    promise: backlog::promise,
    run: backlog::run,
    lock_ranges: range_table::acquire,
    unlock_ranges: range_table::release,
    singletons: &OWN_SINGLETONS,
};

static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new((&raw const OWN).cast_mut());

#[inline]
pub(super) fn get() -> &'static Runtime {
    // SAFETY: only `&'static Runtime`s are stored there.
    unsafe { &*CURRENT.load(Acquire) }
}

/// Makes `other` the current table, and brings our totals and singletons along.
#[cfg(feature = "python")]
pub(super) fn switch_to(other: &'static Runtime) {
    CURRENT.store(std::ptr::from_ref(other).cast_mut(), std::sync::atomic::Ordering::Release);
    TOTALS.move_to(other.totals);
    for (ours, theirs) in OWN_SINGLETONS.iter().zip(other.singletons) {
        offer(theirs, ours.load(Acquire));
    }
}

#[inline]
pub(crate) fn totals() -> &'static Totals {
    get().totals
}

/// Totals since the process started, over every extension that links this crate.
pub fn counters() -> Counters {
    totals().read()
}
