//! A value whose type is known only as the program runs.

use num_complex::Complex64;

use super::convert::{FromValue, ToValue};
use super::interface::Interface;
use super::raw::{Lists, Raw};
use crate::abi::tag;
use crate::{DType, Layout, MemoryFormat};

/// Any argument or result of an operator, over a crate's tensors and devices.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "their names say it")]
pub enum Value<T, D> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex(Complex64),
    Str(String),
    DType(DType),
    Layout(Layout),
    MemoryFormat(MemoryFormat),
    Device(D),
    Tensor(T),
    /// A list, or the results of an operator that has several.
    List(Vec<Self>),
    /// A keyword argument.
    Named(String, Box<Self>),
}

macro_rules! conversions {
    ($($variant:ident $tag:ident),*) => {
        impl<I: Interface> ToValue<I> for Value<I::Tensor, I::Device> {
            fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
                match self {
                    Self::None => Raw::NONE,
                    Self::Device(device) => Raw::device::<I>(*device),
                    Self::Tensor(tensor) => Raw::tensor::<I>(tensor),
                    Self::Named(name, value) => {
                        let value = ToValue::<I>::to_value(&**value, lists);
                        lists.keep(tag::NAMED, [Raw::text(name), value])
                    }
                    $(Self::$variant(value) => ToValue::<I>::to_value(value, lists),)*
                }
            }
        }

        impl<I: Interface> FromValue<I> for Value<I::Tensor, I::Device> {
            fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
                Ok(match value.tag() {
                    tag::NONE => Self::None,
                    tag::DEVICE => Self::Device(value.to_device::<I>()?),
                    tag::TENSOR => Self::Tensor(value.to_tensor::<I>()?),
                    $(tag::$tag => Self::$variant(FromValue::<I>::from_value(value)?),)*
                    _ => return Err(value.is_not("a Value").into()),
                })
            }
        }
    };
}

conversions!(
    Bool BOOL, Int INT, Float FLOAT, Complex COMPLEX, Str STR, DType DTYPE, Layout LAYOUT,
    MemoryFormat MEMORY_FORMAT, List LIST
);
