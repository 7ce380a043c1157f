//! What the Python package's native module needs beyond the public interface. It is not stable.

#![expect(unsafe_code)]

use std::ops::RangeBounds;
use std::ptr::NonNull;

use pyo3::prelude::*;
pub use rtorchptr_runtime::park_if_ended;
use rtorchptr_types::Access;
use rtorchptr_types::abi::Memory;
use rtorchptr_types::guard::Wanted;

pub use crate::access::copy::copy_as;
pub use crate::access::loan::Loan;
use crate::access::region::Dense;
pub use crate::access::region::Region;
use crate::access::tracking::Tracking;
pub use crate::c10::interpreter::dispatch::Entry;
use crate::c10::interpreter::dispatch::run;
pub use crate::cuda::check::{CopyChecker, Line, Mistake, Race};
pub use crate::cuda::device_use::{DeviceUse, with_callback};
pub use crate::cuda::pending::polling_rounds;
pub use crate::ffi::Void;
pub use crate::ffi::cpython::find as find_symbol;
use crate::ffi::interpreter::{call_push, call_push_python};
pub use crate::ffi::parts::{Facts, PartKind, parts_new};
pub use crate::ffi::twins::Twin;
pub use crate::memory::devices::track_devices;
pub use crate::memory::track::Locate;
use crate::memory::track::Tracker;
pub use crate::ops::call::Overloads;
pub use crate::ops::define::define;
pub use crate::ops::interface::Engine;
pub use crate::ops::threads::{fan_out, num_threads};
pub use crate::python::attach::attach_for_other;
pub use crate::python::guards::lend_object;
pub use crate::python::integers::{Int, Ints};
pub use crate::python::source::{Source, wrap_usual_array};
pub use crate::python::torch::{is_exactly_a_tensor, is_storage, is_tensor, warn_of_copy_on_write};
pub use crate::runtime::external::{
    External, Origin, added as external_added, removed as external_removed,
};
pub use crate::runtime::flush::Flush;
pub use crate::runtime::gil::{call_python, is_held as holds_gil};
pub use crate::runtime::shutdown::has_begun as is_shutting_down;
pub use crate::runtime::table::heap::{Memory as MemoryKind, Place, Row, Scope};
pub use crate::shm::for_python::{
    Arrival, Companion, VersionId, bytes_in_arena, check_is_leaf, elastic_queue, growing_queue,
    is_in_torchs_shared_memory, storage_over, up_to,
};
use crate::{
    Counted, DataPtr, Geometry, IValue, IntrusivePtr, Result, StorageImpl, StoragePtr, TensorImpl,
    TensorRef,
};

/// What [`parts_new`] gives.
pub type OwnedParts = cxx::UniquePtr<crate::ffi::parts::Parts>;

/// What kind of error it is, as the C table says it.
pub fn cause_of(error: &crate::Error) -> u32 {
    error.cause()
}

/// The storage and the geometry of a dense tensor whose bytes are its values.
pub fn dense_parts(tensor: &TensorImpl) -> Result<(StoragePtr, Geometry)> {
    Dense::of(tensor).map(|dense| (dense.storage, dense.geometry))
}

/// Whether it is a plain dense CPU tensor. It may wrongly say no, which only costs the slow path.
pub fn is_plain(tensor: &TensorImpl) -> bool {
    crate::ffi::tensor::is_plain(tensor) && tensor.dtype().is_ok()
}

/// The elements that `tensor` has now, kept alive.
#[inline]
pub fn tensor_region(tensor: &TensorImpl) -> Result<Region> {
    Dense::of(tensor)?.keep_alive(Access::Read)
}

/// Some of the bytes that `storage` has now, kept alive.
pub fn storage_region(storage: &StorageImpl, range: impl RangeBounds<usize>) -> Result<Region> {
    storage.part(range)?.keep_alive(Access::Read)
}

/// Has torch refuse to move `tensor` to other bytes when it grows, and leave it as it was.
///
/// # Safety
/// If it is on the host, nobody else has its storage.
pub unsafe fn keep_over_source(tensor: &TensorImpl) -> Result<()> {
    crate::runtime::writes::ensure_hooked();
    if tensor.device()?.is_cpu() {
        // SAFETY: no other thread can be reading the flag, since nobody else has the storage.
        unsafe { crate::ffi::storage::storage_forbid_resizing(&*tensor.storage()?) };
    }
    Ok(())
}

/// Has backward notice a write through `fresh` as it would one through `source`.
///
/// # Safety
/// Nobody else has `fresh`.
pub unsafe fn tensor_share_version(fresh: &TensorImpl, source: &TensorImpl) {
    // SAFETY: no other thread can be reading its counter, since nobody else has it.
    unsafe { crate::ffi::access::tensor_share_version(fresh, source) }
}

/// Borrows the elements that `tensor` has now, for a guard.
pub fn lend(tensor: &TensorImpl, wanted: Wanted, is_tracked: bool) -> Result<Loan> {
    Loan::of(tensor, wanted, Tracking::new(is_tracked))
}

/// As [`lend`].
pub fn lend_ref(tensor: TensorRef<'_>, wanted: Wanted, is_tracked: bool) -> Result<Loan> {
    tensor.loan(wanted, Tracking::new(is_tracked))
}

/// `bytes`, whose owner is another library's, as the flags of a [`Memory`] describe them.
///
/// # Safety
/// The flags are true.
pub unsafe fn flagged(mut bytes: DataPtr, flags: u32) -> DataPtr {
    // SAFETY: each flag states just what its method asks for, and the caller says that they are true.
    unsafe {
        if flags & Memory::EXCLUSIVE != 0 {
            bytes = bytes.exclusive();
        }
        if flags & Memory::NEEDS_NO_GIL != 0 {
            bytes = bytes.needing_no_gil();
        }
    }
    if flags & Memory::READ_ONLY != 0 { bytes.read_only() } else { bytes }.without_pyo3()
}

/// The Python object of what `pointer` refers to, if `pointer` alone makes c10 keep it alive, and no
/// weak reference could become another.
pub fn python_object_kept_by<T: Counted>(pointer: &IntrusivePtr<T>) -> Option<NonNull<()>> {
    let counts = pointer.target().counts();
    let ours = counts.has_pyobject() && counts.strong() == 2 && counts.weak() == 1;
    NonNull::new(pointer.pyobject().cast()).filter(|_| ours)
}

/// As [`track`](crate::memory::track()), with another way to find the line.
pub fn track_with(locator: impl Locate, scope: Scope) -> Result<Tracker> {
    Tracker::start(locator, scope)
}

/// Whether a recorded block is still there.
pub fn is_live(address: usize, serial: u64) -> bool {
    (crate::runtime::table::get().heap.is_live)(address, serial)
}

/// The size of our allocator's block at this address, or 0.
pub fn block_size(address: usize) -> usize {
    (crate::runtime::table::get().heap.block_size)(address)
}

/// An argument for [`call_table`].
#[derive(Debug)]
pub enum Argument<'py> {
    /// As it is.
    Value(IValue),
    /// To be converted to the type that the schema has there.
    Object(Bound<'py, PyAny>),
}

/// Gives an operator and its arguments to an entry of the interpreter's table.
pub fn call_table(entry: Entry<'_>, op: &str, stack: &[Argument<'_>]) -> Result<Vec<IValue>> {
    let push = |call: std::pin::Pin<&mut _>, argument: &Argument<'_>| match argument {
        Argument::Value(value) => Ok(call_push(call, value.as_ffi())?),
        // SAFETY: we hold the GIL, and `run` has checked that the schema has another argument.
        Argument::Object(object) => Ok(unsafe { call_push_python(call, object.as_ptr().cast()) }?),
    };
    run(op, stack, push, entry)
}
