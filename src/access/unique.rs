//! Exclusive memory: taking a tensor's bytes back from everyone else.

#![expect(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use super::keep_alive::{self, Exclusivity};
use crate::ffi::tensor::tensor_calls_python;
use crate::ptr::refcount::RefCounts;
use crate::{Dims, Element, Error, Result, TensorPtr};
use rtorchptr_types::Access;

/// A contiguous tensor that nobody else can reach, as a slice of its elements.
///
/// # Invariants
/// `elements` are initialised, `tensor` keeps them alive, and only this value can reach either.
pub struct UniqueTensor<T: Element> {
    tensor: TensorPtr,
    elements: NonNull<[T]>,
    shape: Dims,
}

// SAFETY: by the invariant it owns its elements as a `Box<[T]>` would.
unsafe impl<T: Element> Send for UniqueTensor<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element> Sync for UniqueTensor<T> {}

impl TensorPtr {
    /// Proves that this is the only way to reach the tensor's memory, and then lends it safely.
    ///
    /// That holds for memory from [`from_owner`](Self::from_owner) once every other handle, weak
    /// pointer and view has gone, and never for a tensor that has a Python object. Deferred releases
    /// still count, so [`flush`](crate::flush) first.
    ///
    /// # Errors
    /// The error gives the tensor back and says who else may be using it.
    pub fn try_into_unique<T: Element>(self) -> Result<UniqueTensor<T>, IntoUniqueError> {
        // SAFETY: nothing is assumed.
        unsafe { self.into_unique(false) }
    }

    /// As [`try_into_unique`](Self::try_into_unique), but also for memory that torch allocated.
    ///
    /// # Errors
    /// As for [`try_into_unique`](Self::try_into_unique).
    ///
    /// # Safety
    /// The elements have been initialised, which those of `torch.empty` have not.
    pub unsafe fn try_into_unique_assume_init<T: Element>(
        self,
    ) -> Result<UniqueTensor<T>, IntoUniqueError> {
        // SAFETY: the caller says that the elements are initialised, which is all that this assumes.
        unsafe { self.into_unique(true) }
    }

    /// # Safety
    /// If `initialised`, the elements are.
    unsafe fn into_unique<T: Element>(
        self,
        initialised: bool,
    ) -> Result<UniqueTensor<T>, IntoUniqueError> {
        let proof = self.check_unique(initialised);
        match proof.and_then(|()| self.in_place(Access::Write, |it| it.check_contiguous())) {
            Ok((first, geometry)) => {
                // SAFETY: `in_place` never gives null.
                let first = unsafe { NonNull::new_unchecked(first) };
                let elements = NonNull::slice_from_raw_parts(first, geometry.numel());
                Ok(UniqueTensor { tensor: self, elements, shape: geometry.shape().into() })
            }
            Err(error) => Err(IntoUniqueError { tensor: self, error }),
        }
    }

    /// Goes from the outside in. Once a level has no other user, nobody can gain one through it.
    fn check_unique(&self, initialised: bool) -> Result<()> {
        let shared = |reason| Err(Error::NotUnique { reason });
        let alone = |counts: RefCounts, ours, [python, strong, weak]: [_; 3]| match counts {
            _ if counts.has_pyobject() => shared(python),
            _ if counts.strong() > ours => shared(strong),
            _ if counts.weak() > 1 => shared(weak),
            _ => Ok(()),
        };
        let reasons = [
            "the tensor has a Python object",
            "the tensor has another reference",
            "the tensor has a weak reference",
        ];
        alone(self.target().counts(), 1, reasons)?;
        if tensor_calls_python(self) {
            return shared(reasons[0]);
        }
        let storage = self.storage()?;
        let reasons = [
            "its storage has a Python object",
            "a view, a base, a guard, a numpy array or a handle shares its storage",
            "its storage has a weak reference",
        ];
        alone(storage.target().counts(), 2, reasons)?;
        match keep_alive::exclusivity(&storage)? {
            Exclusivity::Exclusive => Ok(()),
            Exclusivity::Allocated if initialised => Ok(()),
            Exclusivity::Allocated => Err(Error::MaybeUninitialised),
            Exclusivity::Shared => {
                shared("another storage, or a guard that had one, holds its bytes")
            }
            Exclusivity::Unknown => shared("it is read-only, shared, or has a foreign deleter"),
        }
    }
}

impl<T: Element> UniqueTensor<T> {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The tensor again, to be shared.
    pub fn into_tensor(self) -> TensorPtr {
        self.tensor
    }
}

impl<T: Element> Deref for UniqueTensor<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `tensor` keeps the elements alive, and only `self` can reach them.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Element> DerefMut for UniqueTensor<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: Element> fmt::Debug for UniqueTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UniqueTensor").field(&self.tensor).finish()
    }
}

/// The error of [`TensorPtr::try_into_unique`], which gives the tensor back.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct IntoUniqueError {
    /// The tensor, unchanged.
    pub tensor: TensorPtr,
    /// Why it could not be had exclusively.
    pub error: Error,
}

impl From<IntoUniqueError> for Error {
    fn from(failure: IntoUniqueError) -> Self {
        failure.error
    }
}
