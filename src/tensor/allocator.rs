//! Allocators, torch's and users' own, and storages made by them.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::pin::Pin;
use std::ptr::{self, NonNull};

use super::storage::RELEASE_AT_DEATH;
use crate::ffi::Void;
use crate::ffi::allocator::{self as ffi, Failure};
use crate::ffi::data_ptr::{RawDataPtr, copy_bytes};
use crate::runtime::callback::{self, contain_panic};
use crate::{DataPtr, Device, Error, Result, StoragePtr};

/// That of the widest dtype. torch takes it for granted of any storage that it allocates.
const MIN_ALIGNMENT: usize = 16;

/// A source of memory for storages. [`AllocatorRef::new`] makes it a `c10::Allocator`.
///
/// ```
/// use rtorchptr::{Allocator, AllocatorRef, Buffer, DataPtr, Result, StoragePtr};
///
/// struct Zeroing;
///
/// // SAFETY: it uses no tensor or storage.
/// unsafe impl Allocator for Zeroing {
///     fn allocate(&self, nbytes: usize) -> Result<DataPtr> {
///         Ok(DataPtr::from_owner(Buffer::<u8>::zeroed(nbytes)?))
///     }
/// }
///
/// let storage = StoragePtr::allocate(3, AllocatorRef::new(Zeroing), true)?;
/// assert_eq!(storage.to_vec()?, [0, 0, 0]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Safety
/// torch calls these in the middle of an operator, on any thread. They must not change or free a
/// tensor or a storage that the operator could be using. If the memory is not the host's to read,
/// [`copy`](Self::copy) must be replaced.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// At least `nbytes` writable bytes, aligned to 16. That much is checked.
    ///
    /// # Errors
    /// torch raises an exception with the error's message.
    fn allocate(&self, nbytes: usize) -> Result<DataPtr>;

    /// Copies between two of its allocations.
    ///
    /// # Safety
    /// Both are at least `nbytes` long.
    #[doc(alias = "copy_data")]
    unsafe fn copy(&self, to: *mut u8, from: *const u8, nbytes: usize) {
        // SAFETY: the caller's promise, and the implementer's that this is host memory.
        unsafe { copy_bytes(to, from, nbytes) }
    }
}

/// Any `c10::Allocator`. Equal ones are the same allocator.
///
/// # Invariants
/// It points to an allocator that is never destroyed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AllocatorRef(NonNull<ffi::Allocator>);

// SAFETY: torch calls every allocator from any number of threads.
unsafe impl Send for AllocatorRef {}
// SAFETY: as for `Send`.
unsafe impl Sync for AllocatorRef {}

impl AllocatorRef {
    /// Keeps `allocator` for the rest of the process, since storages point to theirs without
    /// counting. Make it once.
    pub fn new<A: Allocator>(allocator: A) -> Self {
        let state = Box::into_raw(Box::new(allocator)).cast();
        // SAFETY: the callbacks are only ever given `state`, which is an `A` that is never freed.
        // torch copies only between allocations that are long enough.
        unsafe {
            let allocate = |state: *const Void, nbytes, failure: Pin<&mut Failure>| {
                let allocate = || checked((*state.cast::<A>()).allocate(nbytes)?, nbytes);
                callback::run("the allocator", failure, allocate).unwrap_or(RawDataPtr::EMPTY)
            };
            let copy = |state: *const Void, to, from, nbytes| {
                contain_panic(|| (*state.cast::<A>()).copy(to, from, nbytes));
            };
            Self(NonNull::new_unchecked(ffi::allocator_new(state, allocate, copy)))
        }
    }

    /// The one that torch uses for that kind of device. CUDA's allocates on the current one.
    ///
    /// # Errors
    /// If there is none.
    #[doc(alias = "GetAllocator")]
    pub fn of(device: Device) -> Result<Self> {
        let missing = || Error::Invalid(format!("torch has no allocator for {device}"));
        NonNull::new(ffi::allocator_of(device)).map(Self).ok_or_else(missing)
    }

    /// From a `c10::Allocator*`, unless that is null.
    ///
    /// # Safety
    /// It points to an allocator that is never destroyed.
    pub unsafe fn from_ptr(allocator: *mut c_void) -> Option<Self> {
        NonNull::new(allocator.cast()).map(Self)
    }

    /// The `c10::Allocator*`.
    ///
    /// # Safety
    /// It must not be deleted.
    pub unsafe fn as_ptr(self) -> *mut c_void {
        self.0.as_ptr().cast()
    }

    pub(crate) fn raw(self) -> *mut ffi::Allocator {
        self.0.as_ptr()
    }

    fn get(self) -> &'static ffi::Allocator {
        // SAFETY: by the invariant it is alive.
        unsafe { self.0.as_ref() }
    }

    /// What to allocate with in its place. CUDA's asserts until CUDA has started, and for good if a
    /// pluggable one replaces it before then.
    pub(crate) fn started(self) -> Result<Self> {
        if ffi::allocator_is_cudas(self.get()) { Self::of(Device::CUDA.start()?) } else { Ok(self) }
    }

    /// `nbytes` bytes, which may be uninitialised.
    ///
    /// # Errors
    /// The allocator's own.
    pub fn allocate(self, nbytes: usize) -> Result<DataPtr> {
        check_size(nbytes)?;
        let allocator = self.started()?.get();
        let mut out_of_memory = false;
        let allocate = || ffi::allocator_allocate(allocator, nbytes, &mut out_of_memory);
        let raw = callback::keeping_errors(allocate)
            .map_err(|error| if out_of_memory { Error::OutOfMemory { nbytes } } else { error })?;
        // SAFETY: the allocator has just handed these bytes over.
        Ok(unsafe { DataPtr::from_ffi(raw, nbytes) })
    }
}

impl fmt::Debug for AllocatorRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AllocatorRef").field(&self.0).finish()
    }
}

/// c10 keeps a size in an `i64`, and takes some large values for pointers.
pub(crate) fn check_size(nbytes: usize) -> Result<()> {
    if nbytes > isize::MAX as usize { Err(Error::OutOfMemory { nbytes }) } else { Ok(()) }
}

fn checked(bytes: DataPtr, nbytes: usize) -> Result<RawDataPtr> {
    let fault = if bytes.nbytes() < nbytes {
        format!("{} bytes when asked for {nbytes}", bytes.nbytes())
    } else if bytes.is_read_only() {
        "read-only memory".into()
    } else if nbytes > 0 && !bytes.address().is_multiple_of(MIN_ALIGNMENT) {
        format!("address {:#x}, which is not a multiple of {MIN_ALIGNMENT}", bytes.address())
    } else {
        return Ok(bytes.resizable().into_ffi());
    };
    Err(Error::Invalid(format!("the allocator gave {fault}")))
}

impl StoragePtr {
    /// A storage of `nbytes` bytes from `allocator`, which may be uninitialised. If `resizable`, it
    /// grows through the same allocator. The device's [`StorageCreate`](crate::StorageCreate) hook
    /// makes it, if there is one.
    ///
    /// # Errors
    /// The allocator's, or the hook's.
    #[doc(alias = "StorageImplCreateHelper", alias = "make_storage_impl")]
    pub fn allocate(nbytes: usize, allocator: AllocatorRef, resizable: bool) -> Result<Self> {
        let allocator = allocator.started()?;
        Self::make(allocator.allocate(nbytes)?, Some(allocator), resizable, true)
    }

    pub(crate) fn make(
        bytes: DataPtr,
        allocator: Option<AllocatorRef>,
        resizable: bool,
        hooked: bool,
    ) -> Result<Self> {
        let (nbytes, allocator) =
            (bytes.nbytes(), allocator.map_or(ptr::null_mut(), AllocatorRef::raw));
        let resizable = resizable && !allocator.is_null();
        // SAFETY: the storage takes the bytes, and the bridge hands its reference over.
        unsafe {
            let make = || {
                let bytes = bytes.resizable().into_ffi();
                ffi::storage_make(bytes, nbytes, allocator, resizable, hooked, RELEASE_AT_DEATH)
            };
            Self::from_raw(callback::keeping_errors(make)?).ok_or(Error::Undefined)
        }
    }
}
