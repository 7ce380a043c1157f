//! The weak pointer.

#![expect(unsafe_code)]

use std::ptr::NonNull;

use rtorchptr_types::abi::{Counts, Tensor};

use crate::{TensorPtr, table};

/// A reference that keeps a tensor's identity but not its memory. Made by [`TensorPtr::downgrade`].
///
/// # Invariants
/// It owns one weak reference, which came from the table.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WeakTensorPtr(NonNull<Tensor>);

// SAFETY: the table takes a handle on any thread.
unsafe impl Send for WeakTensorPtr {}
// SAFETY: as for `Send`.
unsafe impl Sync for WeakTensorPtr {}

impl TensorPtr {
    /// A weak reference to the same tensor.
    pub fn downgrade(&self) -> WeakTensorPtr {
        // SAFETY: we have a strong reference.
        unsafe { (table::found().retain_weak)(self.0.as_ptr()) };
        WeakTensorPtr(self.0)
    }
}

impl WeakTensorPtr {
    /// A strong reference, or `None` once the last one has gone.
    ///
    /// If only its Python object holds the tensor, this waits for the GIL, and gives `None` if that is
    /// garbage being collected, or Python has begun to exit.
    #[doc(alias = "lock")]
    pub fn upgrade(&self) -> Option<TensorPtr> {
        // SAFETY: `self` owns a weak reference, which keeps the counts.
        unsafe { (table::found().upgrade)(self.0.as_ptr()) }.then(|| TensorPtr(self.0))
    }

    /// Whether the last strong reference has gone.
    #[doc(alias = "expired")]
    pub fn is_expired(&self) -> bool {
        self.use_count() == 0
    }

    /// See [`TensorPtr::use_count`].
    pub fn use_count(&self) -> usize {
        self.counts().strong
    }

    /// See [`TensorPtr::weak_use_count`].
    pub fn weak_use_count(&self) -> usize {
        self.counts().weak
    }

    /// The address of the tensor. No other takes it while this reference lives.
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    fn counts(&self) -> Counts {
        // SAFETY: `self` owns a weak reference, which keeps the counts.
        unsafe { (table::found().counts)(self.0.as_ptr()) }
    }
}

impl Clone for WeakTensorPtr {
    fn clone(&self) -> Self {
        // SAFETY: `self` owns a weak reference, beside which another may be added.
        unsafe { (table::found().retain_weak)(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for WeakTensorPtr {
    fn drop(&mut self) {
        // SAFETY: `self` owns the weak reference that this gives up.
        unsafe { (table::found().release_weak)(self.0.as_ptr()) }
    }
}
