//! What a kernel can take.

use std::ops::Deref;

use num_complex::Complex64;

use super::convert::{FromValue, ToValue};
use super::interface::Interface;
use super::raw::{Lists, Raw};
use super::scalar::Scalar;
use super::shape::{Spec, SymInt};
use super::signature::{Limit, Taken, Type};
use crate::guard::{Contiguous, Guard, Item, Mode, Read};
use crate::{Access, DType, Layout, MemoryFormat};

/// The type of a kernel's argument.
#[diagnostic::on_unimplemented(
    message = "an operator cannot take or give `{Self}`",
    note = "for a tensor, take a Contiguous<T>, a ReadGuard<T>, a WriteGuard<T>, a &TensorPtr or a TensorMut",
    note = "else integers, floats, bool, Scalar, String, DType or Device, also in an array, a Vec or an Option"
)]
pub trait Argument<I: Interface>: FromValue<I> {
    /// In the schema.
    const TYPE: Type;
    /// In a shape function.
    type Shape: FromValue<I> + ToValue<I> + Clone;
}

/// A tensor argument that the kernel mutates, on any device.
#[derive(Clone, Debug)]
pub struct TensorMut<T>(T);

impl<T> Deref for TensorMut<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<I: Interface> ToValue<I> for TensorMut<I::Tensor> {
    fn to_value<'a>(&'a self, _: &'a Lists) -> Raw<'a> {
        Raw::tensor::<I>(&self.0)
    }
}

impl<I: Interface> FromValue<I> for TensorMut<I::Tensor> {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        Ok(Self(value.to_tensor::<I>()?))
    }
}

impl<I: Interface> Argument<I> for TensorMut<I::Tensor> {
    const TYPE: Type = Type::tensor(Taken::MutHandle);
    type Shape = Spec;
}

impl<I: Interface, M: Mode, T: Item, const N: usize> Argument<I> for Guard<I::Loan, M, T, N> {
    const TYPE: Type = Type::tensor(match M::ACCESS {
        Access::Read => Taken::ReadGuard,
        Access::Write => Taken::WriteGuard,
    })
    .limited(Limit::Guard(Self::WANTED));
    type Shape = Spec;
}

impl<I: Interface, T: Item, const N: usize> Argument<I> for Contiguous<I::Loan, T, N> {
    const TYPE: Type = <Guard<I::Loan, Read, T, N> as Argument<I>>::TYPE;
    type Shape = Spec;
}

impl<I: Interface, T: Argument<I>, const N: usize> Argument<I> for [T; N] {
    const TYPE: Type = T::TYPE.array(N);
    type Shape = [T::Shape; N];
}

impl<I: Interface, T: Argument<I>> Argument<I> for Option<T> {
    const TYPE: Type = T::TYPE.optional();
    type Shape = Option<T::Shape>;
}

impl<I: Interface, T: Argument<I>> Argument<I> for Vec<T> {
    const TYPE: Type = T::TYPE.list();
    type Shape = Vec<T::Shape>;
}

macro_rules! plain {
    ($($($type:ty)|* => $name:literal, $shape:ty;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl<I: Interface> Argument<I> for $type {
            const TYPE: Type = Type::plain($name);
            type Shape = $shape;
        }
    )*)*};
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<I: Interface> Argument<I> for $type {
            const TYPE: Type = Type::plain("SymInt")
                .limited(Limit::Integer(Self::MIN as i128, Self::MAX as i128, stringify!($type)));
            type Shape = SymInt;
        }
    )*};
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
plain! {
    f32 | f64 => "float", Self;
    bool => "bool", Self;
    Complex64 => "complex", Self;
    Scalar => "Scalar", Self;
    String => "str", Self;
    DType => "ScalarType", Self;
    Layout => "Layout", Self;
    MemoryFormat => "MemoryFormat", Self;
}
