//! What the table's entries take and give.

use std::ffi::c_void;

use crate::guard::Wanted;
use crate::{Access, DType};

/// A `PyObject`.
pub type Object = c_void;

/// What a handle points to. Its address is the tensor's identity.
#[derive(Debug)]
#[repr(C)]
pub struct Tensor([u8; 0]);

/// A mode that a thread has entered.
#[derive(Debug)]
#[repr(C)]
pub struct Mode([u8; 0]);

/// The tensor that a call is about. Exactly one of these is not null.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Subject {
    /// A strong reference.
    pub handle: *mut Tensor,
    /// A Python object that has passed `check_tensor`.
    pub object: *mut Object,
}

/// The references to a tensor, as c10 counts them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[expect(missing_docs, reason = "their names say it")]
pub struct Counts {
    pub strong: usize,
    pub weak: usize,
}

/// Why a call failed. Only the package makes one.
#[derive(Debug)]
#[repr(C)]
pub struct Failure {
    /// A [`cause`], which for a given mistake never changes. Take one that you do not know for
    /// [`cause::OTHER`].
    pub cause: u32,
    /// For a later package to tell kinds of that cause apart. It is 0 until then.
    pub reason: u32,
    /// What the cause says that they are, and otherwise 0.
    pub details: [usize; 2],
    /// UTF-8.
    pub message: *const u8,
    /// In bytes.
    pub message_len: usize,
    /// For [`cause::PYTHON`] alone, a reference to an exception, which is the caller's. Else null.
    pub exception: *mut Object,
}

/// Codes for [`Failure::cause`].
pub mod cause {
    /// A `RuntimeError`.
    pub const OTHER: u32 = 0;
    /// A `ValueError`.
    pub const INVALID: u32 = 1;
    /// A `TypeError`.
    pub const WRONG_KIND: u32 = 2;
    /// The details are the dtypes that were expected and found.
    pub const WRONG_DTYPE: u32 = 3;
    /// Another guard or a copy has some of the elements.
    pub const BORROWED: u32 = 4;
    /// The first detail is a number of bytes.
    pub const OUT_OF_MEMORY: u32 = 5;
    /// Python is not running, or is exiting.
    pub const NO_INTERPRETER: u32 = 6;
    /// Python code raised an exception.
    pub const PYTHON: u32 = 7;
    /// A `TimeoutError`.
    pub const TIMED_OUT: u32 = 8;
    /// A `NotImplementedError`: this version of torch cannot do it.
    pub const UNSUPPORTED: u32 = 9;
    /// There is no such device, or this process cannot use it.
    pub const DEVICE_UNAVAILABLE: u32 = 10;
    /// An `OSError`. The first detail is its `errno`, or 0.
    pub const OS: u32 = 11;
    /// libtorch threw it. The first detail is its `ErrorClass`.
    pub const RAISED: u32 = 12;
}

/// Codes for a tensor's metadata. Dtypes and layouts have c10's numbers, and yes is 1.
#[expect(missing_docs, reason = "each is named for the engine's method")]
pub mod property {
    pub const SIZES: u32 = 0;
    pub const STRIDES: u32 = 1;
    pub const NUMEL: u32 = 2;
    pub const DIM: u32 = 3;
    pub const STORAGE_OFFSET: u32 = 4;
    pub const DTYPE: u32 = 5;
    pub const LAYOUT: u32 = 6;
    pub const IS_CONTIGUOUS: u32 = 7;
    pub const VERSION: u32 = 8;
    pub const REQUIRES_GRAD: u32 = 9;
    pub const IS_NESTED: u32 = 10;
    pub const DATA_ADDRESS: u32 = 11;
}

/// Codes for autograd's modes.
#[expect(missing_docs, reason = "each is named for torch's")]
pub mod mode {
    pub const NO_GRAD: u32 = 0;
    pub const INFERENCE: u32 = 1;
}

/// Where a result of any length goes. On success it has been called once.
#[derive(Debug)]
#[repr(C)]
pub struct Sink<T> {
    /// Takes `context`, and so many values that it must copy.
    pub accept: unsafe extern "C" fn(*mut c_void, *const T, usize),
    /// The caller's.
    pub context: *mut c_void,
}

/// The flat side of a copy.
#[derive(Debug)]
#[repr(C)]
pub struct Flat {
    /// Takes `context` and the number of elements, at most once. It gives aligned room for them,
    /// which on success has been read or filled. With null it makes the copy fail.
    pub place: unsafe extern "C" fn(*mut c_void, usize) -> *mut u8,
    /// The caller's.
    pub context: *mut c_void,
}

/// What a guard or a copy asks of a tensor.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Request {
    /// `usize::MAX` for any.
    pub rank: usize,
    /// The constants below.
    pub flags: u32,
    /// That of the element type, or -1 for any.
    pub dtype: i16,
}

impl Request {
    /// For writing too.
    pub const WRITE: u32 = 1;
    /// Whatever autograd makes of the tensor.
    pub const UNTRACKED: u32 = 2;

    /// For a guard that wants this.
    #[inline]
    pub fn new(wanted: Wanted, is_tracked: bool) -> Self {
        let write = if wanted.access == Access::Write { Self::WRITE } else { 0 };
        let flags = if is_tracked { write } else { write | Self::UNTRACKED };
        Self { rank: wanted.rank, flags, dtype: wanted.dtype.map_or(-1, |dtype| dtype as i16) }
    }

    /// What it wants, and whether it is tracked. `None` if it has a flag or a dtype that is too new.
    #[inline]
    pub fn parts(self) -> Option<(Wanted, bool)> {
        let dtype = if self.dtype == -1 { None } else { Some(DType::from_wide_code(self.dtype)?) };
        let access = if self.flags & Self::WRITE == 0 { Access::Read } else { Access::Write };
        let is_known = self.flags & !(Self::WRITE | Self::UNTRACKED) == 0;
        let wanted = Wanted { access, dtype, rank: self.rank };
        is_known.then_some((wanted, self.flags & Self::UNTRACKED == 0))
    }
}

/// Some bytes, and what frees them.
#[derive(Debug)]
#[repr(C)]
pub struct Memory {
    /// They are initialised. It may be null if there are none.
    pub data: *mut u8,
    /// Their number.
    pub nbytes: usize,
    /// Takes `context`, once, on any thread and at any time after the call. The package calls it with
    /// the GIL. Once Python is exiting, it may never be called.
    pub free: unsafe extern "C" fn(*mut c_void),
    /// The owner's.
    pub context: *mut c_void,
    /// The constants below.
    pub flags: u32,
}

impl Memory {
    /// They must not be written to.
    pub const READ_ONLY: u32 = 1;
    /// Nobody else can reach them.
    pub const EXCLUSIVE: u32 = 2;
    /// `free` needs no GIL and runs no code of users', so it may be called without, at any time.
    pub const NEEDS_NO_GIL: u32 = 4;
}

/// A device, with c10's number for its kind. Only the package makes one, beyond these constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Device {
    /// A `c10::DeviceType`.
    pub kind: i32,
    /// -1 for none.
    pub index: i32,
}

impl Device {
    /// Host memory.
    pub const CPU: Self = Self { kind: 0, index: -1 };
    /// The current CUDA device.
    pub const CUDA: Self = Self { kind: 1, index: -1 };
    /// That of tensors with no bytes.
    pub const META: Self = Self { kind: 14, index: -1 };
    /// PrivateUse1.
    pub const PRIVATE_USE: Self = Self { kind: 20, index: -1 };
}

/// A stream. Only the package makes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Stream {
    /// Where it runs.
    pub device: Device,
    /// torch's number for it.
    pub id: i64,
}
