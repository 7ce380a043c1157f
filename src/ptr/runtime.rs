//! The state that must exist once in a process, however many extensions link this crate.
//!
//! Each copy of the crate starts on its own state. Under Python the first one publishes its table in
//! a capsule and the others adopt it, so they have one release thread, one set of claims and one set
//! of counters. Copies may come from different compilers, so the table is plain C.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::claim::{self, Request};
use super::counters::{TOTALS, Totals};
use super::queue::{self, Ticket};
use super::release;
use crate::ffi::data_ptr::RawDataPtr;

/// Any change to this or to a type in it needs a new capsule name, in `python/torch.rs`.
#[repr(C)]
pub(crate) struct Runtime {
    pub(super) totals: &'static Totals,
    pub(super) depth: extern "C" fn() -> *const Cell<u32>,
    pub(super) push: unsafe extern "C" fn(RawDataPtr),
    pub(super) next_ticket: extern "C" fn() -> Ticket,
    pub(super) wait_for: extern "C" fn(Ticket, u64) -> c_int,
    pub(super) run_batch: extern "C" fn(),
    pub(super) promise: extern "C" fn() -> Ticket,
    pub(super) run: unsafe extern "C" fn(Ticket, RawDataPtr),
    pub(super) claim: unsafe extern "C" fn(*const Request, usize) -> u64,
    pub(super) unclaim: extern "C" fn(u64),
    singletons: &'static [AtomicPtr<c_void>; SINGLETONS],
}

/// What the capabilities above this layer keep once in a process.
#[derive(Clone, Copy)]
pub(crate) enum Singleton {
    Streams,
    FlushVeto,
    DeviceCopies,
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
    pub(super) unsafe fn peek<T: Sync>(self) -> Option<&'static T> {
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
    depth: release::depth,
    push: queue::push,
    next_ticket: queue::next_ticket,
    wait_for: queue::wait_for,
    run_batch: queue::run_batch,
    promise: queue::promise,
    run: queue::run,
    claim: claim::claim,
    unclaim: claim::unclaim,
    singletons: &OWN_SINGLETONS,
};

static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new((&raw const OWN).cast_mut());

#[inline]
pub(super) fn get() -> &'static Runtime {
    // SAFETY: only `&'static Runtime`s are stored there.
    unsafe { &*CURRENT.load(Acquire) }
}

/// Switches to another copy's state, bringing our totals along.
#[cfg(feature = "python")]
pub(crate) fn adopt(shared: &'static Runtime) {
    if std::ptr::eq(shared, get()) {
        return;
    }
    // A later flush will not look at our own queue. This fails only inside a deleter.
    release::flush().ok();
    let _quiet = claim::Claim::everything();
    CURRENT.store(std::ptr::from_ref(shared).cast_mut(), std::sync::atomic::Ordering::Release);
    TOTALS.move_to(shared.totals);
    for (ours, theirs) in OWN_SINGLETONS.iter().zip(shared.singletons) {
        offer(theirs, ours.load(Acquire));
    }
}
