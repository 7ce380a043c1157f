//! A geometry that is borrowed, and plain C.

#![expect(unsafe_code)]

use std::marker::PhantomData;
use std::{ptr, slice};

use smallvec::SmallVec;

use crate::{DType, Error, Result};

/// How elements lie from the first of them. It can pass between extensions, so its layout is fixed.
///
/// # Invariants
/// `shape` and `strides` each point to `rank` numbers that are borrowed for `'a`. They keep the
/// invariants of a [`Geometry`](crate::Geometry), and the other fields agree with them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GeometryRef<'a> {
    pub(crate) shape: *const usize,
    pub(crate) strides: *const usize,
    pub(crate) rank: usize,
    pub(crate) numel: usize,
    pub(crate) extent: usize,
    /// A newer library may send one that we have no [`DType`] for.
    pub(crate) dtype: i16,
    pub(crate) width: u8,
    pub(crate) is_contiguous: bool,
    dims: PhantomData<&'a [usize]>,
}

// SAFETY: it is two shared slices and some numbers.
unsafe impl Send for GeometryRef<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for GeometryRef<'_> {}

impl<'a> GeometryRef<'a> {
    /// One byte, with no dimensions.
    pub const SCALAR: Self = Self {
        shape: ptr::dangling(),
        strides: ptr::dangling(),
        rank: 0,
        numel: 1,
        extent: 1,
        dtype: DType::U8 as i16,
        width: 1,
        is_contiguous: true,
        dims: PhantomData,
    };

    /// Checks the arithmetic. `None` if there are not as many strides as sizes, or on overflow.
    #[inline(always)]
    pub fn new(dtype: DType, shape: &'a [usize], strides: &'a [usize]) -> Option<Self> {
        if shape.len() != strides.len() {
            return None;
        }
        // Saturating, so that every overflow shows in one comparison at the end.
        let (mut product, mut last, mut widest) = (1usize, 0usize, 0);
        let (mut is_contiguous, mut is_empty) = (true, false);
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            is_contiguous &= size == 1 || stride == product;
            is_empty |= size == 0;
            product = product.saturating_mul(size.max(1));
            last = last.saturating_add(size.saturating_sub(1).saturating_mul(stride));
            widest = widest.max(stride);
        }
        let width = dtype.size();
        if product.max(last).max(widest) >= isize::MAX as usize >> width.trailing_zeros() {
            return None;
        }
        let (numel, extent) = if is_empty { (0, 0) } else { (product, (last + 1) * width) };
        Some(Self {
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            rank: shape.len(),
            numel,
            extent,
            dtype: dtype as i16,
            width: width as u8,
            is_contiguous: is_contiguous || is_empty,
            dims: PhantomData,
        })
    }

    /// The type of the elements, unless it is newer than this crate.
    #[inline]
    pub fn dtype(&self) -> Option<DType> {
        DType::from_wide_code(self.dtype)
    }

    /// Whether the elements are of `dtype`.
    #[inline]
    pub fn is_of(&self, dtype: DType) -> bool {
        self.dtype == dtype as i16
    }

    /// The bytes that one element takes, which is a power of two.
    #[inline]
    pub fn width(&self) -> usize {
        self.width.into()
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        // SAFETY: `new` took this pointer and `rank` from a slice that is borrowed for `'a`.
        unsafe { slice::from_raw_parts(self.shape, self.rank) }
    }

    /// The step along each dimension, in elements.
    #[inline]
    pub fn strides(&self) -> &'a [usize] {
        // SAFETY: `new` checked that the strides, borrowed for `'a`, are as many as the sizes.
        unsafe { slice::from_raw_parts(self.strides, self.rank) }
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.numel
    }

    /// The bytes from the first element to the end of the last.
    #[inline]
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// Whether it is row-major, with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_contiguous
    }

    /// The size and stride of each dimension that has more than one element.
    #[inline]
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + use<'a> {
        let dims = self.shape().iter().copied().zip(self.strides().iter().copied());
        dims.filter(|&(size, _)| size > 1)
    }

    /// Fails unless it [is contiguous](Self::is_contiguous).
    #[inline]
    pub fn check_contiguous(&self) -> Result<()> {
        if self.is_contiguous { Ok(()) } else { Err(self.not_contiguous()) }
    }

    #[cold]
    pub(crate) fn not_contiguous(&self) -> Error {
        Error::NotContiguous { shape: self.shape().into(), strides: self.strides().into() }
    }

    /// Whether each dimension steps over all those with smaller strides. Deciding exactly whether
    /// elements overlap is NP-hard, and only `as_strided` makes a tensor that fails this without.
    #[inline]
    pub fn is_free_of_overlap(&self) -> bool {
        self.is_contiguous || self.steps_over()
    }

    fn steps_over(&self) -> bool {
        let mut steps: SmallVec<[_; 5]> = self.steps().collect();
        steps.sort_unstable_by_key(|&(_, stride)| stride);
        let widen = |span, &(size, stride)| (stride > span).then(|| span + (size - 1) * stride);
        steps.iter().try_fold(0, widen).is_some()
    }

    /// Fails unless it [is free of overlap](Self::is_free_of_overlap).
    pub fn check_no_overlap(&self) -> Result<()> {
        if self.is_free_of_overlap() {
            return Ok(());
        }
        Err(Error::Overlaps { shape: self.shape().into(), strides: self.strides().into() })
    }
}
