//! Nested tensors.

#![expect(unsafe_code)]

use crate::ffi::variable as ffi;
use crate::{Error, Result, TensorImpl, TensorPtr};

/// A tensor that is known to be a nested one of the strided layout. Made by
/// [`TensorImpl::as_nested`].
///
/// The sizes, strides and offsets are copies, because torch trusts its own without checking.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "NestedTensorImpl")]
pub struct Nested<'a>(&'a TensorImpl);

impl TensorImpl {
    /// The checked downcast.
    ///
    /// # Errors
    /// If it is not nested, or has the jagged layout, which is a Python subclass instead.
    pub fn as_nested(&self) -> Result<Nested<'_>> {
        let kind = if self.is_nested() { "a jagged" } else { "a plain" };
        let error =
            Error::NoSuchProperty { kind, property: "nested buffer: it is no NestedTensorImpl" };
        ffi::tensor_is_nested_impl(self).then_some(Nested(self)).ok_or(error)
    }
}

/// # Errors
/// If torch cannot allocate the result.
impl Nested<'_> {
    /// The whole storage, as a flat tensor that shares it.
    pub fn buffer(self) -> Result<TensorPtr> {
        self.part(3)
    }

    /// The shape of each component, as a row of `i64`.
    pub fn sizes(self) -> Result<TensorPtr> {
        self.part(0)
    }

    /// The strides of each component, as a row of `i64`.
    pub fn strides(self) -> Result<TensorPtr> {
        self.part(1)
    }

    /// Where in the buffer each component starts, as `i64`.
    pub fn offsets(self) -> Result<TensorPtr> {
        self.part(2)
    }

    fn part(self, part: u8) -> Result<TensorPtr> {
        // SAFETY: the bridge hands its reference over.
        unsafe { TensorPtr::from_raw(ffi::nested_part(self.0, part)?) }.ok_or(Error::Undefined)
    }
}
