//! How elements lie in a storage, with the arithmetic checked once.

use std::fmt;
use std::ops::{Deref, Range};

use smallvec::SmallVec;

use crate::{DType, Error, Result};

/// The most dimensions that a tensor may have for us to make it or reach its bytes. numpy and most
/// of torch's operators have the same limit.
pub const MAX_DIMS: usize = 64;

/// Sizes or strides, by value. Up to five need no allocation.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Dims(pub(crate) SmallVec<[usize; 5]>);

impl Dims {
    #[inline]
    pub(crate) fn from_signed(values: &[i64]) -> Result<Self> {
        match values.iter().find(|value| **value < 0) {
            Some(&negative) => Err(negative_error(negative)),
            None => Ok(Self::from(bytemuck::must_cast_slice(values))),
        }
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

/// `SmallVec`'s own goes item by item.
impl Clone for Dims {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Dims {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl From<&[usize]> for Dims {
    #[inline]
    fn from(values: &[usize]) -> Self {
        // For a handful of values, a copy of fixed size beats a call to `memcpy`.
        match values.len() {
            len @ ..=5 => Self(SmallVec::from_buf_and_len(
                std::array::from_fn(|dim| values.get(dim).copied().unwrap_or(0)),
                len,
            )),
            _ => Self(SmallVec::from_slice(values)),
        }
    }
}

impl FromIterator<usize> for Dims {
    fn from_iter<I: IntoIterator<Item = usize>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Dims {
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == *other
    }
}

impl fmt::Debug for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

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
        for slot in strides.0.iter_mut().rev() {
            stride = stride.saturating_mul(std::mem::replace(slot, stride).max(1));
        }
        Self::new(dtype, shape.into(), strides)
    }

    /// With any strides.
    ///
    /// # Errors
    /// As for [`contiguous`](Self::contiguous), and if the two slices differ in length.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        Self::new(dtype, shape.into(), strides.into())
    }

    pub(crate) fn new(dtype: DType, shape: Dims, strides: Dims) -> Result<Self> {
        if shape.len() > MAX_DIMS {
            return Err(Error::TooManyDims { dims: shape.len() });
        }
        if shape.len() != strides.len() {
            return Err(Error::StrideCount { dims: shape.len(), strides: strides.len() });
        }
        // Saturating, so that every overflow shows in one comparison at the end.
        let (mut product, mut last, mut widest) = (1usize, 0usize, 0);
        for (&size, &stride) in shape.iter().zip(&*strides) {
            product = product.saturating_mul(size.max(1));
            last = last.saturating_add(size.saturating_sub(1).saturating_mul(stride));
            widest = widest.max(stride);
        }
        if product.max(last).max(widest) >= isize::MAX as usize / dtype.size() {
            return Err(Error::Overflow { shape });
        }
        let (numel, extent) =
            if shape.contains(&0) { (0, 0) } else { (product, (last + 1) * dtype.size()) };
        Ok(Self { dtype, shape, strides, offset: 0, numel, extent })
    }

    /// Starting `offset` elements into the storage.
    ///
    /// # Errors
    /// If that overflows.
    pub fn with_offset(self, offset: usize) -> Result<Self> {
        if offset > (isize::MAX as usize - self.extent) / self.dtype.size() {
            return Err(Error::Overflow { shape: self.shape });
        }
        Ok(Self { offset, ..self })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Where the first element is.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The bytes of a storage from the first element to the end of the last.
    pub fn byte_range(&self) -> Range<usize> {
        let start = if self.numel == 0 { 0 } else { self.offset * self.dtype.size() };
        start..start + self.extent
    }

    /// Whether it is row-major, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.numel == 0
            || self
                .steps()
                .rev()
                .all(|(size, stride)| stride == std::mem::replace(&mut expected, size * stride))
    }

    #[cfg(feature = "extension")]
    pub(crate) fn byte_strides(&self) -> impl Iterator<Item = isize> {
        self.strides.iter().map(|stride| (stride * self.dtype.size()) as isize)
    }

    /// The size and stride of each dimension that has more than one element.
    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let dims = self.shape.iter().copied().zip(self.strides.iter().copied());
        dims.filter(|&(size, _)| size > 1)
    }

    /// Checks that it lies, aligned, within the `nbytes` bytes at `address`.
    pub(crate) fn check_fits(&self, address: usize, nbytes: usize) -> Result<()> {
        let needed = self.byte_range().end;
        if needed > nbytes {
            return Err(Error::DoesNotFit { shape: self.shape.clone(), needed, available: nbytes });
        }
        if self.numel > 0 && !address.is_multiple_of(self.dtype.size()) {
            return Err(Error::Misaligned { address, dtype: self.dtype });
        }
        Ok(())
    }

    pub(crate) fn check_contiguous(&self) -> Result<()> {
        if self.is_contiguous() {
            return Ok(());
        }
        Err(Error::NotContiguous { shape: self.shape.clone(), strides: self.strides.clone() })
    }

    /// Passes if each dimension steps over all those with smaller strides. Deciding exactly is
    /// NP-hard, and only `as_strided` makes a tensor that fails this without overlapping.
    pub(crate) fn check_no_overlap(&self) -> Result<()> {
        let mut steps: SmallVec<[_; 5]> = self.steps().collect();
        steps.sort_unstable_by_key(|&(_, stride)| stride);
        let span = steps.iter().try_fold(0, |span, &(size, stride)| {
            (stride > span).then(|| span + (size - 1) * stride)
        });
        if self.numel == 0 || span.is_some() {
            return Ok(());
        }
        Err(Error::Overlaps { shape: self.shape.clone(), strides: self.strides.clone() })
    }
}
