//! What a shape function works on: tensors with no elements, and sizes that may be symbols.

use std::ops::{Add, Div, Mul, Rem, Sub};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};

use super::convert::{FromValue, ToValue};
use super::interface::Interface;
use super::raw::{Lists, Raw};
use crate::DType;
use crate::abi::tag;

/// A tensor in a shape function: a dtype and a shape.
///
/// ```
/// # use rtorchptr_types::{DType, ops::Spec};
/// let matrix = Spec::new(DType::F32, [4, 100]);
/// let words = Spec::new(DType::I32, [matrix.size(0), (matrix.size(-1) + 31) / 32]);
/// assert_eq!(words.numel().as_int(), Some(16));
/// ```
#[derive(Clone, Debug)]
pub struct Spec {
    dtype: DType,
    shape: Vec<SymInt>,
}

impl Spec {
    /// A contiguous tensor of this dtype and shape.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item: Into<SymInt>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[SymInt] {
        &self.shape
    }

    /// The size of one, counted from the end if `dim` is negative.
    ///
    /// # Panics
    /// If there is no such dimension. In a shape function that becomes a Python exception.
    pub fn size(&self, dim: isize) -> SymInt {
        let rank = self.shape.len();
        let size =
            self.shape.get(if dim < 0 { rank.wrapping_add_signed(dim) } else { dim as usize });
        size.unwrap_or_else(|| panic!("a tensor of {rank} dimensions has no dimension {dim}"))
            .clone()
    }

    /// The number of elements.
    pub fn numel(&self) -> SymInt {
        self.shape.iter().fold(1.into(), |product, size| product * size)
    }
}

/// An integer in a shape function. Under `torch.compile` it may be a symbol, so it has arithmetic but
/// no comparisons. `/` and `%` round down, as Python's do.
///
/// Between plain numbers, overflow and division by zero panic.
#[derive(Clone, Debug)]
pub struct SymInt(SmallVec<[Raw<'static>; 1]>);

impl SymInt {
    /// A size that depends on the data, such as the number of boxes that are kept. Its clones stand for
    /// the same number. It must be the whole size of one dimension, and others may be computed from it.
    pub fn unknown() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self(smallvec![Raw::new(tag::UNKNOWN, [NEXT.fetch_add(1, Relaxed), 0])])
    }

    /// The number, unless it is symbolic.
    pub fn as_int(&self) -> Option<i64> {
        let [only] = self.0[..] else { return None };
        only.words(tag::INT).ok().map(|words| words[0] as i64)
    }

    /// The smaller of the two.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(5, other.into(), |a, b| Some(a.min(b)))
    }

    /// The larger of the two.
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.apply(6, other.into(), |a, b| Some(a.max(b)))
    }

    fn apply(mut self, operation: usize, other: Self, plain: fn(i64, i64) -> Option<i64>) -> Self {
        if let (Some(a), Some(b)) = (self.as_int(), other.as_int()) {
            return plain(a, b).expect("a size overflows, or is divided by zero").into();
        }
        self.0.extend(other.0);
        self.0.push(Raw::new(tag::OPERATION, [operation, 0]));
        self
    }
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

fn floor_rem(a: i64, b: i64) -> Option<i64> {
    a.checked_sub(floor_div(a, b)?.checked_mul(b)?)
}

macro_rules! arithmetic {
    ($($code:literal $trait:ident $method:ident $plain:path;)*) => {$(
        impl<T: Into<SymInt>> $trait<T> for SymInt {
            type Output = SymInt;

            fn $method(self, other: T) -> SymInt {
                self.apply($code, other.into(), $plain)
            }
        }

        impl<T: Into<SymInt>> $trait<T> for &SymInt {
            type Output = SymInt;

            fn $method(self, other: T) -> SymInt {
                self.clone().$method(other)
            }
        }
    )*};
}

arithmetic! {
    0 Add add i64::checked_add;
    1 Sub sub i64::checked_sub;
    2 Mul mul i64::checked_mul;
    3 Div div floor_div;
    4 Rem rem floor_rem;
}

macro_rules! from_integers {
    ($($type:ty)*) => {$(
        impl From<$type> for SymInt {
            fn from(value: $type) -> Self {
                Self(smallvec![Raw::int(i64::try_from(value).expect("a size overflows"))])
            }
        }
    )*};
}
from_integers!(i32 i64 usize);

impl From<&Self> for SymInt {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

impl<I: Interface> ToValue<I> for SymInt {
    fn to_value<'a>(&'a self, _: &'a Lists) -> Raw<'a> {
        self.as_int().map_or_else(|| Raw::list(tag::FORMULA, &self.0), Raw::int)
    }
}

impl<I: Interface> FromValue<I> for SymInt {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        if value.tag() != tag::FORMULA {
            return <i64 as FromValue<I>>::from_value(value).map(Self::from);
        }
        // The items of a formula point to nothing.
        let copy = |item: &Raw<'_>| Raw::new(item.tag(), item.record().words);
        Ok(Self(value.items(tag::FORMULA)?.iter().map(copy).collect()))
    }
}

impl<I: Interface> ToValue<I> for Spec {
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        let sizes = self.shape.iter().map(|size| ToValue::<I>::to_value(size, lists));
        lists.keep(tag::SPEC, [ToValue::<I>::to_value(&self.dtype, lists)].into_iter().chain(sizes))
    }
}

impl<I: Interface> FromValue<I> for Spec {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        let (&dtype, sizes) = value.items(tag::SPEC)?.split_first().expect("a spec has a dtype");
        let shape = sizes.iter().map(|&size| FromValue::<I>::from_value(size));
        Ok(Self {
            dtype: FromValue::<I>::from_value(dtype)?,
            shape: shape.collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn division_rounds_down() {
        let both =
            |a: i64, b| [SymInt::from(a) / b, SymInt::from(a) % b].map(|it| it.as_int().unwrap());
        assert_eq!(
            [both(7, 2), both(-7, 2), both(7, -2), both(-8, -2)],
            [[3, 1], [-4, 1], [-4, -1], [4, 0]]
        );
    }
}
