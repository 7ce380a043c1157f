//! The table of C functions that the Python package publishes and `rtorchptr-ext` calls.
//!
//! An extension that is built today must run on every later package. So nothing here ever changes:
//! the table grows at its end, and a list of codes gains new ones. `pinned.rs` holds us to that.
//!
//! These rules hold for every entry that does not say otherwise.
//! - It may be called on any thread. One that is given an [`Object`] needs the GIL.
//! - Pointers are not null, and are borrowed for the call. A last `*mut` argument is a result, which
//!   is written only on success and which the caller then owns.
//! - Nothing unwinds, out of an entry or out of a callback. A [`Sink`], a [`Flat`] and the function of
//!   `attach` run on the calling thread, before the entry returns.
//! - A code that the package does not know is a failure. So a new code that an extension cannot do
//!   without comes with a new entry, which the extension looks for on its first call.

mod operators;
#[cfg(test)]
mod pinned;
mod records;

use std::ffi::{CStr, c_void};

pub use operators::*;
pub use records::*;

use crate::GeometryRef;
use crate::guard::Elements;

/// The attribute of `rtorchptr._native` that holds the table, in a capsule.
pub const ATTRIBUTE: &str = "_TABLE";
/// The name of that capsule.
pub const CAPSULE: &CStr = c"rtorchptr._native._TABLE";
/// Of the rules above. A table that broke them would have another, under another attribute.
pub const VERSION: usize = 1;

/// Null for success. Otherwise the caller gives it to [`Table::free_failure`].
pub type Status = *mut Failure;

/// See the [module](self).
#[derive(Debug)]
#[repr(C)]
pub struct Table {
    /// In bytes. An entry that ends beyond this is not there.
    pub size: usize,
    /// [`VERSION`].
    pub version: usize,
    /// Takes the failure, but not its exception.
    pub free_failure: unsafe extern "C" fn(*mut Failure),

    /// Fails unless the object is a tensor.
    pub check_tensor: unsafe extern "C" fn(*mut Object) -> Status,
    /// A new strong reference. Of a handle, it is the same pointer and cannot fail.
    pub retain: unsafe extern "C" fn(Subject, *mut *mut Tensor) -> Status,
    /// Takes a strong reference. It never waits for the GIL.
    pub release: unsafe extern "C" fn(*mut Tensor),
    /// Takes a strong reference, also on failure. It needs the GIL.
    pub into_python: unsafe extern "C" fn(*mut Tensor, *mut *mut Object) -> Status,
    /// Adds a weak reference, beside a strong or a weak one. It is the same pointer.
    pub retain_weak: unsafe extern "C" fn(*mut Tensor),
    /// Takes a weak reference. It never waits for the GIL.
    pub release_weak: unsafe extern "C" fn(*mut Tensor),
    /// Adds a strong reference beside a weak one, and returns whether it could.
    pub upgrade: unsafe extern "C" fn(*mut Tensor) -> bool,
    /// Given a strong or a weak reference.
    pub counts: unsafe extern "C" fn(*mut Tensor) -> Counts,

    /// One [`property`] that is a number.
    pub number: unsafe extern "C" fn(Subject, u32, *mut usize) -> Status,
    /// One [`property`] that is a number for each dimension.
    pub numbers: unsafe extern "C" fn(Subject, u32, Sink<usize>) -> Status,
    /// Where the tensor is.
    pub device: unsafe extern "C" fn(Subject, *mut Device) -> Status,
    /// torch's name for a device, in UTF-8.
    pub device_name: unsafe extern "C" fn(Device, Sink<u8>) -> Status,
    /// From so many bytes of UTF-8.
    pub parse_device: unsafe extern "C" fn(*const u8, usize, *mut Device) -> Status,

    /// Borrows a tensor's elements for a guard. The result stays as it is until its loan ends.
    pub lend: unsafe extern "C" fn(Subject, Request, *mut *mut Elements) -> Status,
    /// As `lend`, from anything that `rtorchptr.wrap` takes.
    pub lend_object: unsafe extern "C" fn(*mut Object, Request, *mut *mut Elements) -> Status,
    /// Takes what was lent. It never waits for the GIL.
    pub end_loan: unsafe extern "C" fn(*mut Elements),
    /// Copies the elements out, or in for a request that writes. The request has a dtype, any rank
    /// and no [`UNTRACKED`](Request::UNTRACKED).
    pub copy: unsafe extern "C" fn(Subject, Request, Flat) -> Status,
    /// Takes a strong reference, also on failure. The result is on the host, and never changes. It
    /// may be freed on any thread.
    pub into_bytes: unsafe extern "C" fn(*mut Tensor, *mut Memory) -> Status,

    /// A tensor that starts so many elements into the memory, which this takes, also on failure. With
    /// a stream, which may be null, the memory is on its device and outlives the work on it.
    pub from_memory: unsafe extern "C" fn(
        *const Memory,
        *const GeometryRef<'_>,
        usize,
        *const Stream,
        *mut *mut Tensor,
    ) -> Status,
    /// A contiguous tensor of that dtype and shape from torch's allocator, of zeros if asked.
    pub allocate:
        unsafe extern "C" fn(*const GeometryRef<'_>, Device, bool, *mut *mut Tensor) -> Status,

    /// Calls the function once, with the GIL, and has Python's exit wait. On failure it does not.
    pub attach: unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void) -> Status,
    /// Puts this thread in a [`mode`].
    pub enter_mode: unsafe extern "C" fn(u32, *mut *mut Mode) -> Status,
    /// Takes that, on the same thread.
    pub leave_mode: unsafe extern "C" fn(*mut Mode),
    /// Waits so many nanoseconds at most for deferred releases, and says whether they have all run.
    pub flush: unsafe extern "C" fn(u64, *mut bool) -> Status,
    /// The fields of `Counters`, in their order. Later packages may give more.
    pub counters: unsafe extern "C" fn(Sink<u64>),

    /// Where a device has the first element, and one geometry. True asks to write there.
    pub device_ptr: unsafe extern "C" fn(Subject, bool, Sink<GeometryRef<'_>>, *mut u64) -> Status,
    /// That of this thread, on a device.
    pub current_stream: unsafe extern "C" fn(Device, *mut Stream) -> Status,
    /// From a `torch.Stream`.
    pub stream_of_object: unsafe extern "C" fn(*mut Object, *mut Stream) -> Status,
    /// From a `CUstream`, which may be null.
    pub stream_from_raw: unsafe extern "C" fn(Device, *mut c_void, *mut Stream) -> Status,
    /// The `CUstream`, which may be null.
    pub stream_as_raw: unsafe extern "C" fn(Stream, *mut *mut c_void) -> Status,
    /// Waits for the work that is queued.
    pub stream_synchronize: unsafe extern "C" fn(Stream) -> Status,
    /// Makes later work on the first wait for what is queued on the second.
    pub stream_wait_for: unsafe extern "C" fn(Stream, Stream) -> Status,
    /// Keeps the tensor's memory for the work on the stream.
    pub record_stream: unsafe extern "C" fn(Subject, Stream) -> Status,

    /// Adds a kernel to an operator, which is defined if this is its first. It cannot be undone.
    pub define_op: unsafe extern "C" fn(*const Definition) -> Status,
    /// From so many bytes of UTF-8: a name, with or without an overload.
    pub find_op: unsafe extern "C" fn(*const u8, usize, *mut *mut Overloads) -> Status,
    /// Takes that.
    pub release_op: unsafe extern "C" fn(*mut Overloads),
    /// Takes so many arguments, and must be called without the GIL. True refuses an operator that
    /// could break memory. The sink gets one value: `NONE`, the one result, or a `LIST` of several.
    /// The arguments' borrows have ended by then.
    pub call_op:
        unsafe extern "C" fn(*mut Overloads, *const Value, usize, bool, Sink<Value>) -> Status,
    /// `torch.get_num_threads()`, on this thread.
    pub num_threads: unsafe extern "C" fn(*mut usize) -> Status,
    /// Whether this thread holds the GIL.
    pub holds_gil: unsafe extern "C" fn() -> bool,
    /// As `define_op`, with a `LIST` of options. Any at the end may be left out.
    /// 0. A `BOOL`: whether the operator is pure.
    /// 1. An `INT`: the address of a [`Function`] that takes what a shape function does, and fails if
    ///    the kernel would refuse that.
    /// 2. A `BOOL`: whether it is composite, so that the kernel runs above autograd, in the caller's modes.
    /// 3. `NONE`, or the `DTYPE` that autocast gives its floating point tensors.
    /// 4. A `LIST` with a `NAMED` for each argument that has a default value.
    pub define_op_with: unsafe extern "C" fn(*const Definition, *const Value) -> Status,
    /// Calls the function with each index below the count, side by side on torch's threads, and waits
    /// for them. This thread has index 0. It must be called without the GIL.
    pub fan_out: unsafe extern "C" fn(usize, unsafe extern "C" fn(*mut c_void, usize), *mut c_void),
    /// The size of one dimension, counted from the end if that is negative.
    pub size_of_dim: unsafe extern "C" fn(Subject, isize, *mut usize) -> Status,
    /// As `lend`, for elements on a CUDA device. True also refuses to read a tensor that autograd is
    /// following. The current stream of that device is a result too.
    pub lend_on_device:
        unsafe extern "C" fn(*mut Tensor, Request, bool, *mut Stream, *mut *mut Elements) -> Status,
}
