//! The one table through which every copy of this crate reaches what a process has once.
//!
//! The package and each linked extension have a copy of the crate. As it is loaded, a copy adopts
//! the table of the first (`src/process.rs`). Copies may come from different compilers, so all that is
//! in the table is plain C.

pub(crate) mod heap;
mod totals;

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use once_cell::race::OnceRef;
use rtorchptr_runtime::SpinLock;
use rtorchptr_runtime::backlog::Sequence;
use rtorchptr_runtime::borrows::{BorrowId, Kind};
use rtorchptr_types::{Access, Counters, GeometryRef};

pub(crate) use self::totals::Totals;
use super::lock::{Locked, Protected};
use crate::ffi::data_ptr::{Deleter, RawDataPtr};
use crate::ffi::device::Device;
use crate::ffi::storage::StorageImpl;
use crate::ffi::stream::Stream;

/// Raise this with any change to a type that the table reaches, or to a C++ class that one copy makes
/// and another looks into. Copies with different versions refuse to share a process.
pub(crate) const VERSION: i64 = 3;

#[repr(C)]
pub(crate) struct Runtime {
    pub(crate) lock: SpinLock,
    pub(crate) borrows: Borrows,
    pub(crate) shares: Shares,
    pub(crate) hooks: Hooks,
    pub(crate) releases: Releases,
    pub(crate) totals: Totals,
    pub(crate) heap: heap::Calls,
    pub(crate) streams: Streams,
    /// See `access/device_share.rs`.
    pub(crate) share_on_device: extern "C" fn(&StorageImpl) -> RawDataPtr,
    pub(crate) has_warned_of_large_copy: AtomicBool,
}

/// `runtime/borrows/mod.rs` describes these.
#[repr(C)]
pub(crate) struct Borrows {
    pub(crate) is_strict: AtomicBool,
    /// How many changes are under way. It is written under the lock.
    pub(crate) changes: AtomicUsize,
    pub(crate) insert: extern "C" fn(&mut Locked, usize, &GeometryRef<'_>, Kind) -> BorrowId,
    pub(crate) remove: extern "C" fn(&mut Locked, BorrowId),
    /// Gives whether there is one, and writes its access if so.
    pub(crate) guard_on: extern "C" fn(&mut Locked, usize, &GeometryRef<'_>, &mut Access) -> bool,
    pub(crate) has_earlier_copy:
        extern "C" fn(&mut Locked, usize, &GeometryRef<'_>, Access, BorrowId) -> bool,
    pub(crate) begin_change: extern "C" fn(&mut Locked, &[usize; 3]),
    pub(crate) end_change: extern "C" fn(&mut Locked),
    pub(crate) is_changing_elsewhere: extern "C" fn(&mut Locked, usize) -> bool,
    pub(crate) is_changing_here: extern "C" fn(&mut Locked) -> bool,
    pub(crate) postpone: unsafe extern "C" fn(&mut Locked, RawDataPtr),
    pub(crate) take_postponed: extern "C" fn(&mut Locked) -> RawDataPtr,
    pub(crate) restrict: extern "C" fn(&mut Locked, &StorageImpl, Access, isize),
    pub(crate) is_restricted: extern "C" fn(&mut Locked, &StorageImpl) -> bool,
}

/// `access/shares.rs` describes these.
#[repr(C)]
pub(crate) struct Shares {
    pub(crate) find:
        extern "C" fn(&mut Locked, *mut c_void, *mut u8) -> Option<NonNull<Allocation>>,
    pub(crate) intercept:
        unsafe extern "C" fn(&mut Locked, &StorageImpl, RawDataPtr, usize) -> NonNull<Allocation>,
    pub(crate) free: unsafe extern "C" fn(NonNull<Allocation>),
    /// That of a storage which has a share.
    pub(crate) deleter: Deleter,
}

/// What a storage had before it was shared. The last of the users owns the bytes.
#[repr(C)]
pub(crate) struct Allocation {
    pub(crate) bytes: RawDataPtr,
    pub(crate) nbytes: usize,
    pub(crate) users: Protected<usize>,
    /// The array that `torch.from_numpy` made the bytes over, which they hold, or else null.
    pub(crate) numpy_array: *mut c_void,
}

/// `runtime/changes.rs` and `runtime/writes.rs` describe these.
#[repr(C)]
pub(crate) struct Hooks {
    pub(crate) changes: Hook,
    pub(crate) writes: Hook,
}

/// Some kernels that the first copy puts in front of torch's, when any copy first needs them.
#[repr(C)]
pub(crate) struct Hook {
    pub(super) is_in: AtomicBool,
    install: extern "C" fn(),
}

impl Hook {
    pub(crate) const fn new(install: extern "C" fn()) -> Self {
        Self { is_in: AtomicBool::new(false), install }
    }

    #[inline]
    pub(super) fn is_in(&self) -> bool {
        self.is_in.load(Acquire)
    }

    /// The caller holds no lock.
    #[inline]
    pub(super) fn ensure(&self) {
        if !self.is_in() {
            (self.install)();
        }
    }
}

/// `runtime/backlog.rs` describes these.
#[repr(C)]
pub(crate) struct Releases {
    pub(crate) this_thread: extern "C" fn() -> *const Releasing,
    pub(crate) watch_for_exit: extern "C" fn(),
    pub(crate) push: unsafe extern "C" fn(RawDataPtr),
    pub(crate) next_sequence: extern "C" fn() -> Sequence,
    pub(crate) wait_for: extern "C" fn(Sequence, u64) -> c_int,
    pub(crate) run_batch: extern "C" fn(),
    pub(crate) promise: extern "C" fn() -> Sequence,
    pub(crate) run: unsafe extern "C" fn(Sequence, RawDataPtr),
}

/// The releases that one thread is in the middle of.
#[repr(C)]
pub(crate) struct Releasing {
    /// How many of them there are, one inside another.
    pub(crate) depth: Cell<u32>,
    /// The context whose deleter we are calling ourselves, as against torch calling it.
    pub(crate) context: Cell<*mut c_void>,
}

/// `cuda/order.rs` describes these.
#[repr(C)]
pub(crate) struct Streams {
    pub(crate) prepare: extern "C" fn(Device) -> c_int,
    pub(crate) order: unsafe extern "C" fn(RawDataPtr, usize, Option<&Stream>) -> RawDataPtr,
    pub(crate) order_copy: unsafe extern "C" fn(RawDataPtr, usize, usize) -> RawDataPtr,
    pub(crate) record: extern "C" fn(usize, Stream) -> bool,
    pub(crate) record_current: extern "C" fn(usize, Device),
    pub(crate) is_capturing_here: extern "C" fn() -> bool,
    pub(crate) is_polling_thread: extern "C" fn() -> bool,
    pub(crate) bind_context: extern "C" fn(Device),
    /// How many copies are in flight, to or from any of our memory.
    pub(crate) flights: AtomicUsize,
    pub(crate) await_copies: extern "C" fn(usize, usize, Access),
    /// The deleter of bytes whose release waits for streams.
    pub(crate) retire: Deleter,
    pub(crate) budget: Budget,
}

/// `cuda/pending.rs` describes this.
#[repr(C)]
pub(crate) struct Budget {
    pub(crate) limit: AtomicUsize,
    pub(crate) pending: AtomicUsize,
    pub(crate) polls: AtomicU64,
    /// Of the polling thread's loop, which goes round during a capture too.
    pub(crate) rounds: AtomicU64,
    /// The number of polls at which a wait last gave up.
    pub(crate) stuck_at: AtomicU64,
}

static ADOPTED: OnceRef<'static, Runtime> = OnceRef::new();

/// Only the first call has any effect.
pub(crate) fn adopt(runtime: &'static Runtime) {
    ADOPTED.set(runtime).ok();
}

#[inline]
pub(crate) fn get() -> &'static Runtime {
    ADOPTED.get().expect("the runtime is adopted when the library is loaded")
}

/// Takes the runtime's lock.
#[inline]
#[expect(unsafe_code)]
pub(crate) fn lock() -> Locked {
    // SAFETY: this is the lock in the table, and a copy of the crate adopts one table for good.
    unsafe { Locked::new(&get().lock) }
}

#[inline]
pub(crate) fn totals() -> &'static Totals {
    &get().totals
}

/// Totals since the process started, over every extension that links this crate.
pub fn counters() -> Counters {
    totals().read()
}
