//! How elements lie in a storage, with the arithmetic checked once.

use std::ops::Range;

use crate::{DType, Dims, Error, GeometryRef, MAX_DIMS, Result};

/// A dtype, a shape, strides and an offset. As in torch, the last two count elements.
///
/// # Invariants
/// There is a stride for each size. Each of them and the offset, counted in bytes, fits an `isize`.
/// So do the bytes of `numel` elements, and `extent`, the bytes from the first element to the end of
/// the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    dtype: DType,
    shape: Dims,
    strides: Dims,
    offset: usize,
    numel: usize,
    extent: usize,
}

impl Geometry {
    /// Row-major, with no gaps.
    ///
    /// # Errors
    /// If there are too many dimensions or the size overflows.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut strides = Dims::from(shape);
        let mut stride = 1usize;
        for slot in strides.iter_mut().rev() {
            stride = stride.saturating_mul(std::mem::replace(slot, stride).max(1));
        }
        Self::new(dtype, shape.into(), strides)
    }

    /// With any strides.
    ///
    /// # Errors
    /// As for [`contiguous`](Self::contiguous), and if the two slices differ in length.
    #[inline]
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        Self::new(dtype, shape.into(), strides.into())
    }

    /// As [`strided`](Self::strided), by value.
    #[doc(hidden)]
    #[inline]
    pub fn new(dtype: DType, shape: Dims, strides: Dims) -> Result<Self> {
        if shape.len() > MAX_DIMS {
            return Err(Error::TooManyDims { dims: shape.len() });
        }
        if shape.len() != strides.len() {
            return Err(Error::StrideCount { dims: shape.len(), strides: strides.len() });
        }
        let Some(checked) = GeometryRef::new(dtype, &shape, &strides) else {
            return Err(Error::Overflow { shape });
        };
        let (numel, extent) = (checked.numel(), checked.extent());
        Ok(Self { dtype, shape, strides, offset: 0, numel, extent })
    }

    /// Starting `offset` elements into the storage.
    ///
    /// # Errors
    /// If that overflows.
    #[inline]
    pub fn with_offset(self, offset: usize) -> Result<Self> {
        if offset > (isize::MAX as usize - self.extent) >> self.dtype.size().trailing_zeros() {
            return Err(Error::Overflow { shape: self.shape });
        }
        Ok(Self { offset, ..self })
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each dimension.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Where the first element is.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The bytes of a storage from the first element to the end of the last.
    #[inline]
    pub fn byte_range(&self) -> Range<usize> {
        let start = if self.numel == 0 { 0 } else { self.offset * self.dtype.size() };
        start..start + self.extent
    }

    /// All but the offset, borrowed.
    #[doc(hidden)]
    #[inline]
    pub fn by_ref(&self) -> GeometryRef<'_> {
        GeometryRef::new(self.dtype, &self.shape, &self.strides).expect("the invariant")
    }

    /// Whether it is row-major, with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.by_ref().is_contiguous()
    }

    /// The step along each dimension, in bytes.
    #[doc(hidden)]
    pub fn byte_strides(&self) -> impl Iterator<Item = isize> {
        self.strides.iter().map(|stride| (stride * self.dtype.size()) as isize)
    }

    /// Checks that no bytes are left over of an owner's `nbytes`.
    #[doc(hidden)]
    pub fn check_fills(&self, nbytes: usize) -> Result<()> {
        match self.byte_range().end {
            needed if needed < nbytes => Err(Error::Leftover { needed, available: nbytes }),
            _ => Ok(()),
        }
    }

    /// Checks that it lies, aligned, within the `nbytes` bytes at `address`.
    #[doc(hidden)]
    #[inline]
    pub fn check_fits(&self, address: usize, nbytes: usize) -> Result<()> {
        let needed = self.byte_range().end;
        if needed > nbytes {
            return Err(Error::DoesNotFit { shape: self.shape.clone(), needed, available: nbytes });
        }
        if self.numel > 0 && address & (self.dtype.size() - 1) != 0 {
            return Err(Error::Misaligned { address, dtype: self.dtype });
        }
        Ok(())
    }
}
