//! A reference that is counted only where it has to be.

use std::ops::Deref;

use super::{Counted, IntrusivePtr};
use crate::TensorImpl;

/// An object that is either borrowed, at no cost, or owned. `Option` stands for c10's empty one.
///
/// ```
/// use rtorchptr::TensorPtr;
///
/// let tensor = TensorPtr::from_owner(vec![0f32; 6], &[2, 3])?;
/// let contiguous = tensor.expect_contiguous()?;
/// assert!(contiguous.is_borrowed());
/// assert_eq!(tensor.use_count(), 1);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Debug)]
pub enum MaybeOwned<'a, T: Counted = TensorImpl> {
    /// Adds no count, and cannot outlive its source.
    Borrowed(&'a T),
    /// Holds a strong reference.
    Owned(IntrusivePtr<T>),
}

impl<T: Counted> MaybeOwned<'_, T> {
    /// Whether this holds no reference of its own.
    #[doc(alias = "unsafeIsBorrowed")]
    pub fn is_borrowed(&self) -> bool {
        matches!(self, Self::Borrowed(_))
    }

    /// A strong reference, added only if there was none.
    pub fn into_owned(self) -> IntrusivePtr<T> {
        match self {
            Self::Borrowed(object) => IntrusivePtr::retain(object),
            Self::Owned(pointer) => pointer,
        }
    }
}

impl<T: Counted> Clone for MaybeOwned<'_, T> {
    fn clone(&self) -> Self {
        match self {
            Self::Borrowed(object) => Self::Borrowed(object),
            Self::Owned(pointer) => Self::Owned(pointer.clone()),
        }
    }
}

impl<T: Counted> Deref for MaybeOwned<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        match self {
            Self::Borrowed(object) => object,
            Self::Owned(pointer) => pointer,
        }
    }
}
