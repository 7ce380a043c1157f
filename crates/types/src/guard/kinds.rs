//! What a guard's type asks of a tensor.

use crate::{DType, ElementOrBool, Error, GeometryRef, Result};

/// Reading, or writing too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Access {
    /// Others may read meanwhile.
    Read,
    /// Nobody else may read or write meanwhile.
    Write,
}

/// The rank of a guard that takes any number of dimensions.
pub const ANY_RANK: usize = usize::MAX;

/// In place of an element type, for a guard that takes any dtype.
#[derive(Debug)]
pub enum Untyped {}

/// What a guard is over: an [`ElementOrBool`], or [`Untyped`].
#[diagnostic::on_unimplemented(
    message = "a tensor has no elements of `{Self}`",
    note = "use f16, bf16, f32, f64, i8 to i64, u8 to u64, bool or a Complex. Indices are i64"
)]
pub trait Item: sealed::Sealed + 'static {
    #[doc(hidden)]
    const HELD_AS: Option<DType>;
    #[doc(hidden)]
    const IS_BOOL: bool = matches!(Self::HELD_AS, Some(DType::Bool));
}

#[diagnostic::do_not_recommend]
impl<T: ElementOrBool> Item for T {
    const HELD_AS: Option<DType> = Some(T::TENSOR_DTYPE);
}

#[diagnostic::do_not_recommend]
impl Item for Untyped {
    const HELD_AS: Option<DType> = None;
}

/// [`Read`] or [`Write`].
pub trait Mode: sealed::SealedMode + 'static {
    #[doc(hidden)]
    const ACCESS: Access;
}

/// [`Write`].
#[diagnostic::on_unimplemented(message = "a ReadGuard cannot be written to. Take a WriteGuard")]
pub trait Writes: Mode {}

#[diagnostic::do_not_recommend]
impl Writes for Write {}

/// The mode of a `ReadGuard`.
#[derive(Debug)]
pub enum Read {}

/// The mode of a `WriteGuard`.
#[derive(Debug)]
pub enum Write {}

impl Mode for Read {
    const ACCESS: Access = Access::Read;
}

impl Mode for Write {
    const ACCESS: Access = Access::Write;
}

mod sealed {
    pub trait Sealed {}
    impl<T: crate::ElementOrBool> Sealed for T {}
    impl Sealed for super::Untyped {}

    pub trait SealedMode {}
    impl SealedMode for super::Read {}
    impl SealedMode for super::Write {}
}

/// A guard's type, as a value.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// Whether it writes.
    pub access: Access,
    /// That of its [`ElementOrBool`], if it has one.
    pub dtype: Option<DType>,
    /// Or [`ANY_RANK`].
    pub rank: usize,
}

impl Wanted {
    /// Whether such a guard can be over `geometry`, whose dtype is `found`.
    #[inline(always)]
    pub fn accepts(self, found: DType, geometry: &GeometryRef<'_>) -> bool {
        self.dtype.is_none_or(|expected| expected == found || expected == found.held_as())
            && (self.rank == ANY_RANK || self.rank == geometry.shape().len())
            && (self.access == Access::Read || geometry.is_free_of_overlap())
    }

    /// As [`accepts`](Self::accepts), with the reason.
    #[inline]
    pub fn check(self, found: DType, geometry: &GeometryRef<'_>) -> Result<()> {
        if self.accepts(found, geometry) { Ok(()) } else { self.explain(found, geometry) }
    }

    #[cold]
    fn explain(self, found: DType, geometry: &GeometryRef<'_>) -> Result<()> {
        if let Some(expected) = self.dtype.filter(|it| ![found, found.held_as()].contains(it)) {
            return Err(Error::WrongDType { expected, found });
        }
        if self.rank != ANY_RANK && self.rank != geometry.shape().len() {
            return Err(Error::WrongRank { expected: self.rank, shape: geometry.shape().into() });
        }
        geometry.check_no_overlap()
    }
}
