//! A number that keeps the type that Python gave it.

use num_complex::Complex64;

use super::convert::{FromValue, ToValue};
use super::interface::Interface;
use super::raw::{Lists, Raw};
use crate::abi::tag;
use crate::{Error, Number};

/// torch's `Scalar`: an argument that may be any kind of number, as the value of `full` is. An
/// integer stays exact, where an `f64` would round one beyond 2^53.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "their names say it")]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(Complex64),
}

impl Scalar {
    /// As an element. A float is rounded towards zero for an integer type, as torch does.
    ///
    /// # Errors
    /// If it is out of the type's range, or has an imaginary part.
    pub fn to<T: Number>(self) -> Result<T, Error> {
        let cast = match self {
            Self::Bool(value) => T::from(u8::from(value)),
            Self::Int(value) => T::from(value),
            Self::Float(value) => {
                let is_finite = |it: &T| it.to_f64().is_some_and(f64::is_finite);
                T::from(value).filter(|it| is_finite(it) || !value.is_finite())
            }
            Self::Complex(value) => T::from(value),
        };
        cast.ok_or(Error::NoCast { dtype: T::DTYPE })
    }
}

macro_rules! conversions {
    ($($variant:ident $tag:ident $($type:ty)|*;)*) => {
        $($(impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        })*)*

        impl<I: Interface> ToValue<I> for Scalar {
            #[inline]
            fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
                match self {
                    $(Self::$variant(value) => ToValue::<I>::to_value(value, lists),)*
                }
            }
        }

        impl<I: Interface> FromValue<I> for Scalar {
            #[inline]
            fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
                match value.tag() {
                    $(tag::$tag => FromValue::<I>::from_value(value).map(Self::$variant),)*
                    _ => Err(value.is_not("a number").into()),
                }
            }
        }
    };
}

conversions! {
    Bool BOOL bool;
    Int INT i32 | i64;
    Float FLOAT f32 | f64;
    Complex COMPLEX Complex64;
}
