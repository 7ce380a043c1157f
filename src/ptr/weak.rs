//! The weak pointer.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::fmt;
use std::ptr::NonNull;

use super::{Counted, IntrusivePtr, pyobject, refcount};
use crate::ffi::counted::{self as ffi, Target};
use crate::ffi::data_ptr::RawDataPtr;
use crate::runtime::release;
use crate::{StorageImpl, TensorImpl};

/// A weak reference to a tensor.
pub type WeakTensorPtr = WeakPtr<TensorImpl>;
/// A weak reference to a storage.
pub type WeakStoragePtr = WeakPtr<StorageImpl>;

/// A reference that keeps an object's identity but not its contents. Made by
/// [`IntrusivePtr::downgrade`].
///
/// # Invariants
/// `raw` points to a `T` that has not been deleted, and this value owns one of its weak references.
#[doc(alias = "weak_intrusive_ptr")]
#[repr(transparent)]
pub struct WeakPtr<T: Counted> {
    raw: NonNull<T>,
}

// SAFETY: as for `IntrusivePtr`.
unsafe impl<T: Counted> Send for WeakPtr<T> {}
// SAFETY: as for `IntrusivePtr`.
unsafe impl<T: Counted> Sync for WeakPtr<T> {}

impl<T: Counted> IntrusivePtr<T> {
    /// A weak reference to the same object.
    #[inline]
    pub fn downgrade(&self) -> WeakPtr<T> {
        self.target().add_weak();
        WeakPtr { raw: self.raw }
    }
}

impl<T: Counted> WeakPtr<T> {
    /// A strong reference, or `None` once the last one has gone.
    ///
    /// If only its Python object holds the object, this waits for the GIL, and gives `None` if
    /// that is garbage being collected, or Python has begun to exit.
    #[doc(alias = "lock")]
    #[inline]
    pub fn upgrade(&self) -> Option<IntrusivePtr<T>> {
        let locked = match self.target().try_add_strong() {
            Ok(()) => true,
            // SAFETY: by the invariant we own a weak reference.
            Err(counts) => counts.strong() > 0 && unsafe { pyobject::lock(self.raw.as_ptr()) },
        };
        // SAFETY: a strong reference was just added.
        locked.then(|| unsafe { IntrusivePtr::new(self.raw) })
    }

    /// Whether the last strong reference has gone.
    #[doc(alias = "expired")]
    pub fn is_expired(&self) -> bool {
        self.use_count() == 0
    }

    /// See [`IntrusivePtr::use_count`].
    pub fn use_count(&self) -> usize {
        self.target().counts().strong() as usize
    }

    /// See [`IntrusivePtr::weak_use_count`].
    pub fn weak_use_count(&self) -> usize {
        self.target().counts().weak() as usize
    }

    /// The address of the object. No other takes it while this reference lives.
    pub fn address(&self) -> usize {
        self.raw.addr().get()
    }

    #[inline]
    fn target(&self) -> &Target {
        // SAFETY: by the invariant the object has not been deleted.
        unsafe { self.raw.cast().as_ref() }
    }
}

impl<T: Counted> Clone for WeakPtr<T> {
    fn clone(&self) -> Self {
        self.target().add_weak();
        Self { raw: self.raw }
    }
}

impl<T: Counted> Drop for WeakPtr<T> {
    #[inline]
    fn drop(&mut self) {
        let raw = self.raw.as_ptr();
        // SAFETY: by the invariant we own a reference, and exactly one of these calls takes it.
        unsafe {
            // An expired tensor still holds its symbolic sizes, which are Python objects.
            if !refcount::try_remove_weak(raw.cast()) {
                release::without_waiting(RawDataPtr::releasing(raw.cast(), release_weak));
            }
        }
    }
}

/// # Safety
/// The caller gives up a weak reference to `target`.
unsafe extern "C" fn release_weak(target: *mut c_void) {
    // SAFETY: the caller gives up the weak reference that this takes.
    unsafe { ffi::release_weak(target.cast()) }
}

super::by_identity!(WeakPtr);

impl<T: Counted> fmt::Debug for WeakPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakPtr")
            .field("address", &self.raw)
            .field("use_count", &self.use_count())
            .finish()
    }
}
