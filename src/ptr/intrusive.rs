//! The strong pointer.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;

use super::{Counted, pyobject, refcount};
use crate::ffi::counted::{self as ffi, Target};
use crate::ffi::data_ptr::RawDataPtr;
use crate::runtime::{changes, release};
use crate::{GeneratorImpl, StorageImpl, TensorImpl};

/// A strong reference to a tensor.
pub type TensorPtr = IntrusivePtr<TensorImpl>;
/// A strong reference to a storage.
pub type StoragePtr = IntrusivePtr<StorageImpl>;
/// A strong reference to a random number generator.
pub type GeneratorPtr = IntrusivePtr<GeneratorImpl>;

/// A strong reference to an object that libtorch counts.
///
/// It is one word and never null: `Option<IntrusivePtr<T>>` is the same size and stands for c10's
/// null pointer and undefined tensor. Comparing, ordering and hashing go by identity.
///
/// Cloning and dropping never wait for the GIL. A drop that could need it, on a thread that does
/// not hold it, is deferred: see [`flush`](crate::flush).
///
/// ```
/// use rtorchptr::TensorPtr;
///
/// let tensor = TensorPtr::from_owner(vec![1u8, 2, 3], &[3])?;
/// let weak = tensor.downgrade();
/// assert_eq!(tensor.clone().use_count(), 2);
/// drop(tensor);
/// assert!(weak.upgrade().is_none());
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Invariants
/// `raw` points to a live `T`, and this value owns one of its strong references.
#[doc(alias = "intrusive_ptr")]
#[repr(transparent)]
pub struct IntrusivePtr<T: Counted> {
    pub(super) raw: NonNull<T>,
}

// SAFETY: the counts are atomic, `T` is `Sync`, and `Counted` allows release on any thread.
unsafe impl<T: Counted> Send for IntrusivePtr<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Counted> Sync for IntrusivePtr<T> {}

impl<T: Counted> IntrusivePtr<T> {
    /// The number of strong references. A Python object holds one of them, and lives on for as long
    /// as there is another, so a handle to something that Python has seen counts at least 2.
    #[inline]
    pub fn use_count(&self) -> usize {
        self.target().counts().strong() as usize
    }

    /// The number of weak references, plus one that the strong references share.
    pub fn weak_use_count(&self) -> usize {
        self.target().counts().weak() as usize
    }

    /// Whether this is the only strong reference. That says nothing about the bytes: see
    /// [`try_into_unique`](crate::TensorPtr::try_into_unique).
    #[doc(alias = "unique")]
    pub fn is_unique(&self) -> bool {
        self.use_count() == 1
    }

    /// The address of the object, as its identity. It is `_cdata` in Python.
    #[inline]
    pub fn address(&self) -> usize {
        self.raw.addr().get()
    }

    /// A new reference to an object that is borrowed from another.
    #[inline(always)]
    pub fn retain(object: &T) -> Self {
        let new = Self { raw: object.into() };
        new.target().add_strong();
        new
    }

    /// The pointer, borrowed.
    ///
    /// # Safety
    /// It is valid only while the object has a strong reference, and carries none itself.
    #[doc(alias = "get", alias = "unsafeGetTensorImpl")]
    #[inline]
    pub unsafe fn as_ptr(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// Hands this reference out as a pointer.
    ///
    /// # Safety
    /// The reference must be taken back once, by [`from_raw`](Self::from_raw) or by c10.
    #[doc(alias = "release", alias = "unsafeReleaseTensorImpl")]
    #[inline]
    pub unsafe fn into_raw(self) -> *mut T {
        ManuallyDrop::new(self).raw.as_ptr()
    }

    /// Takes over a reference. Gives `None` for null and for c10's undefined tensor.
    ///
    /// # Safety
    /// Otherwise `raw` points to a live `T`, and the caller gives up a strong reference to it.
    #[doc(alias = "reclaim", alias = "DontIncreaseRefcount")]
    #[inline]
    pub unsafe fn from_raw(raw: *mut T) -> Option<Self> {
        changes::ensure_hooked();
        NonNull::new(raw).filter(|_| raw != T::sentinel()).map(|raw| Self { raw })
    }

    /// Adds a reference. Gives `None` for null and for c10's undefined tensor. This takes the GIL
    /// if only a Python object holds the object so far.
    ///
    /// # Safety
    /// Otherwise `raw` points to a `T` that has a strong reference throughout the call.
    #[doc(alias = "reclaim_copy", alias = "unsafe_reclaim_from_nonowning")]
    #[inline]
    pub unsafe fn from_borrowed(raw: *mut T) -> Option<Self> {
        // SAFETY: the reference that it takes over is added next.
        let new = unsafe { Self::from_raw(raw) }?;
        new.target().check_strong();
        // SAFETY: the caller keeps the object alive.
        unsafe { ffi::retain(raw.cast()) };
        Some(new)
    }

    /// The first reference to an object. The last one will delete it.
    ///
    /// # Safety
    /// `raw` is fresh from C++'s `new`, as `new_uncounted` gives it, and has never been counted.
    #[doc(alias = "unsafe_steal_from_new")]
    pub unsafe fn from_new(raw: *mut T) -> Self {
        changes::ensure_hooked();
        // SAFETY: `new` never gives null, and the object has no count yet.
        unsafe {
            ffi::steal_from_new(raw.cast());
            Self { raw: NonNull::new_unchecked(raw) }
        }
    }

    /// A reference to an object that its counts must never delete, such as one in an arena. They
    /// start near 2<sup>28</sup>. Only debug builds of c10 look at `expected_decrefs`.
    ///
    /// # Safety
    /// `raw` points to a `T` that has never been counted, and that outlives every reference to it.
    /// That includes a Python object's, which is never released.
    #[doc(alias = "unsafe_adapt_non_heap_allocated")]
    pub unsafe fn from_arena(raw: *mut T, expected_decrefs: u32) -> Self {
        changes::ensure_hooked();
        // SAFETY: `raw` points to an object, so it is not null, and that has no count yet.
        unsafe {
            ffi::adapt_non_heap_allocated(raw.cast(), expected_decrefs);
            Self { raw: NonNull::new_unchecked(raw) }
        }
    }

    /// Deletes an object that its counts do not own. This may wait for the GIL.
    ///
    /// # Safety
    /// `raw` came from C++'s `new`, was not given to [`from_new`](Self::from_new), and has no
    /// reference left.
    pub unsafe fn delete_uncounted(raw: *mut T) {
        // SAFETY: `raw` came from C++'s `new`, and no count will delete it or still reaches it.
        unsafe { T::delete(raw) }
    }

    /// Wraps a reference that was added by hand.
    ///
    /// # Safety
    /// The caller gives up a strong reference to `raw`.
    #[inline]
    pub(super) unsafe fn new(raw: NonNull<T>) -> Self {
        Self { raw }
    }

    #[inline]
    pub(crate) fn target(&self) -> &Target {
        // SAFETY: by the invariant the object is live, and `Counted` says how it starts.
        unsafe { self.raw.cast().as_ref() }
    }
}

impl<T: Counted> Deref for IntrusivePtr<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: by the invariant the object is live.
        unsafe { self.raw.as_ref() }
    }
}

impl<T: Counted> AsRef<T> for IntrusivePtr<T> {
    fn as_ref(&self) -> &T {
        self
    }
}

impl<T: Counted> Clone for IntrusivePtr<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.target().add_strong();
        Self { raw: self.raw }
    }
}

impl<T: Counted> Drop for IntrusivePtr<T> {
    #[inline]
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        // SAFETY: by the invariant we own a reference, and exactly one of these calls takes it.
        unsafe {
            if !refcount::try_remove_strong(raw.cast()) {
                release_last(raw);
            }
        }
    }
}

/// Gives up the last reference to an object, or the last beside its Python object's.
///
/// # Safety
/// The caller gives up a strong reference to `raw`.
#[inline(never)]
unsafe fn release_last<T: Counted>(raw: *mut T) {
    // SAFETY: the caller's reference keeps the object alive until exactly one of these calls takes it.
    unsafe {
        let is_sole = (*raw.cast::<Target>()).counts().is_sole();
        if is_sole && let Some((storage, base)) = (*raw).only_parts() {
            // Only these could need the GIL, and their own drops will see to that.
            let _base = base.map(IntrusivePtr::retain);
            let _storage = IntrusivePtr::retain(storage);
            ffi::release(raw.cast());
        } else if is_sole && (*raw).frees_without_gil() {
            ffi::release(raw.cast());
        } else if !pyobject::try_release(raw) {
            release::without_waiting(RawDataPtr::releasing(raw.cast(), release_strong));
        }
    }
}

/// # Safety
/// The caller gives up a strong reference to `target`.
unsafe extern "C" fn release_strong(target: *mut c_void) {
    // SAFETY: the caller gives up the strong reference that this takes.
    unsafe { ffi::release(target.cast()) }
}

super::by_identity!(IntrusivePtr);

impl<T: Counted + fmt::Debug> fmt::Debug for IntrusivePtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
