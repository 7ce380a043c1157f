//! How elements lie in a storage.

use std::fmt;
use std::ops::Range;

use rtorchptr_types as types;

use crate::{DType, Dims, Error, Result};

/// A dtype, a shape, strides and an offset. As in torch, the last two count elements.
///
/// ```
/// use rtorchptr::{DType, Geometry, StoragePtr, TensorPtr};
///
/// let storage = StoragePtr::from_owner(vec![0i32, 1, 2, 3, 4, 5]);
/// let odd = Geometry::strided(DType::I32, &[3], &[2])?.with_offset(1)?;
/// assert_eq!(TensorPtr::from_storage(storage, &odd)?.to_vec::<i32>()?, [1, 3, 5]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Geometry(pub(crate) types::Geometry);

impl Geometry {
    /// Row-major, with no gaps.
    ///
    /// # Errors
    /// If there are too many dimensions or the size overflows.
    #[inline]
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self(types::Geometry::contiguous(dtype, shape)?))
    }

    /// With any strides.
    ///
    /// # Errors
    /// As for [`contiguous`](Self::contiguous), and if the two slices differ in length.
    #[inline]
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        Ok(Self(types::Geometry::strided(dtype, shape, strides)?))
    }

    /// Starting `offset` elements into the storage.
    ///
    /// # Errors
    /// If that overflows.
    #[inline]
    pub fn with_offset(self, offset: usize) -> Result<Self> {
        Ok(Self(self.0.with_offset(offset)?))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The step along each dimension.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.0.strides()
    }

    /// Where the first element is.
    #[inline]
    pub fn offset(&self) -> usize {
        self.0.offset()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.0.numel()
    }

    /// The bytes of a storage from the first element to the end of the last.
    #[inline]
    pub fn byte_range(&self) -> Range<usize> {
        self.0.byte_range()
    }

    /// Whether it is row-major, with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    #[inline]
    pub(crate) fn check_fits(&self, address: usize, nbytes: usize) -> Result<()> {
        Ok(self.0.check_fits(address, nbytes)?)
    }

    pub(crate) fn check_contiguous(&self) -> Result<()> {
        Ok(self.0.by_ref().check_contiguous()?)
    }
}

/// From that of `rtorchptr-arena`.
impl From<types::Geometry> for Geometry {
    #[inline]
    fn from(geometry: types::Geometry) -> Self {
        Self(geometry)
    }
}

impl From<Geometry> for types::Geometry {
    #[inline]
    fn from(geometry: Geometry) -> Self {
        geometry.0
    }
}

impl fmt::Debug for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[inline]
pub(crate) fn unsigned_dims(values: &[i64]) -> Result<Dims> {
    match values.iter().find(|value| **value < 0) {
        Some(&negative) => Err(negative_error(negative)),
        None => Ok(Dims::from(bytemuck::must_cast_slice(values))),
    }
}

#[inline]
pub(crate) fn unsigned(value: i64) -> Result<usize> {
    value.try_into().map_err(|_| negative_error(value))
}

#[cold]
fn negative_error(value: i64) -> Error {
    Error::Torch(format!("the tensor reports a negative size, stride or offset: {value}"))
}
