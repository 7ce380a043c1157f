//! One kernel for every floating point dtype.

use std::fmt::Debug;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use half::{bf16, f16};

use super::narrow;
use crate::Element;

/// `f16`, `bf16`, `f32` or `f64`. The first two round after each operation, so sum them as `f32`.
pub trait Float:
    Element
    + Debug
    + Default
    + PartialOrd
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    /// The nearest `f32`.
    fn to_f32(self) -> f32;
    /// The nearest to `value`.
    fn from_f32(value: f32) -> Self;
    /// The same number.
    fn to_f64(self) -> f64;
    /// The nearest to `value`.
    fn from_f64(value: f64) -> Self;
}

macro_rules! floats {
    ($($type:ty: $to_f32:expr, $from_f32:expr, $from_f64:expr;)*) => {$(
        impl Float for $type {
            #[inline]
            fn to_f32(self) -> f32 {
                $to_f32(self)
            }

            #[inline]
            fn from_f32(value: f32) -> Self {
                $from_f32(value)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }
        }
    )*};
}

floats! {
    f16: narrow::f16_to_f32, narrow::f16_from_f32, f16::from_f64;
    bf16: narrow::bf16_to_f32, narrow::bf16_from_f32, bf16::from_f64;
    f32: f32::from, f32::from, |value| value as f32;
    f64: |value| value as f32, f64::from, f64::from;
}

/// Evaluates an expression with a name for the [`Float`] type of a dtype, as in
/// `with_float!(x.dtype(), T => kernel(x.typed::<T>()?))`. The expression gives a `Result`, and any
/// other dtype gives an error.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_float!(@each $dtype, $name, $body, NotFloat,
            F16 $crate::half::f16, BF16 $crate::half::bf16, F32 f32, F64 f64)
    };
    (@each $dtype:expr, $name:ident, $body:expr, $refusal:ident, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $name = $type;
                $body
            })*
            found => Err($crate::Error::$refusal { found }.into()),
        }
    };
}
