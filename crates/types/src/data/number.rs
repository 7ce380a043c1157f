//! One kernel for every real dtype.

use std::fmt::Debug;
use std::iter::Sum;

use half::{bf16, f16};
use num_traits::{Bounded, NumAssign, NumCast};

use crate::Element;

/// An integer or a floating point element, with the arithmetic, the limits and the casts of
/// [`num_traits`]: `T::zero()`, `T::max_value()`, `T::from(3)`, `value.to_f64()`.
pub trait Number:
    Element + Debug + Default + PartialOrd + Sum + NumAssign + NumCast + Bounded
{
}

macro_rules! numbers {
    ($($type:ty)*) => { $(impl Number for $type {})* };
}
numbers!(u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64);

/// As [`with_float!`](crate::with_float), for the [`Number`] type of a dtype: the integers too.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_float!(@each $dtype, $name, $body, NotNumber,
            F16 $crate::half::f16, BF16 $crate::half::bf16, F32 f32, F64 f64,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64)
    };
}
