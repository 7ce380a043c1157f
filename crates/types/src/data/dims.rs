//! A number for each dimension.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

/// The most dimensions that a tensor may have for us to make it or reach its bytes. numpy and most
/// of torch's operators have the same limit.
pub const MAX_DIMS: usize = 64;

/// Sizes or strides, by value. Up to five need no allocation.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Dims(SmallVec<[usize; 5]>);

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

impl DerefMut for Dims {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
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

impl Extend<usize> for Dims {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, values: I) {
        self.0.extend(values);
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
