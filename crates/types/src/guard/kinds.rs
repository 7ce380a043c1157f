//! What a guard's type asks of a tensor.

use crate::{Access, DType, Element, Error, Geometry, Result};

/// The rank of a guard that takes any number of dimensions.
pub const ANY_RANK: usize = usize::MAX;

/// In place of an element type, for a guard that takes any dtype.
#[derive(Debug)]
pub enum Untyped {}

/// What a guard is over: an [`Element`], or [`Untyped`].
pub trait Item: sealed::Sealed + 'static {
    #[doc(hidden)]
    const HELD_AS: Option<DType>;
}

impl<T: Element> Item for T {
    const HELD_AS: Option<DType> = Some(T::DTYPE);
}

impl Item for Untyped {
    const HELD_AS: Option<DType> = None;
}

/// [`Read`] or [`Write`].
pub trait Mode: sealed::SealedMode + 'static {
    #[doc(hidden)]
    const ACCESS: Access;
}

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
    impl<T: crate::Element> Sealed for T {}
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
    /// That of its [`Element`], if it has one.
    pub dtype: Option<DType>,
    /// Or [`ANY_RANK`].
    pub rank: usize,
}

impl Wanted {
    /// Checks that such a guard can be over `geometry`.
    #[inline]
    pub fn check(self, geometry: &Geometry) -> Result<()> {
        self.check_type(geometry)?;
        match self.access {
            Access::Read => Ok(()),
            Access::Write => geometry.check_no_overlap(),
        }
    }

    #[inline]
    pub(super) fn check_type(self, geometry: &Geometry) -> Result<()> {
        let found = geometry.dtype();
        if let Some(expected) = self.dtype.filter(|&expected| expected != found.held_as()) {
            return Err(Error::WrongDType { expected, found });
        }
        if self.rank != ANY_RANK && self.rank != geometry.shape().len() {
            return Err(Error::WrongRank { expected: self.rank, shape: geometry.shape().into() });
        }
        Ok(())
    }
}
