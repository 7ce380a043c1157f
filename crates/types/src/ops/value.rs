//! A value whose type is known only as the program runs.

use num_complex::Complex64;

use super::convert::{FromValue, ToValue};
use super::host::Host;
use super::raw::{Lists, Raw};
use crate::table::tag;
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
        impl<H: Host> ToValue<H> for Value<H::Tensor, H::Device> {
            fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
                match self {
                    Self::None => Raw::NONE,
                    Self::Device(device) => Raw::device::<H>(*device),
                    Self::Tensor(tensor) => Raw::tensor::<H>(tensor),
                    Self::Named(name, value) => {
                        let value = ToValue::<H>::to_value(&**value, lists);
                        lists.keep(tag::NAMED, [Raw::text(name), value])
                    }
                    $(Self::$variant(value) => ToValue::<H>::to_value(value, lists),)*
                }
            }
        }

        impl<H: Host> FromValue<H> for Value<H::Tensor, H::Device> {
            fn from_value(value: Raw<'_>) -> Result<Self, H::Error> {
                Ok(match value.tag() {
                    tag::NONE => Self::None,
                    tag::DEVICE => Self::Device(value.to_device::<H>()?),
                    tag::TENSOR => Self::Tensor(value.to_tensor::<H>()?),
                    $(tag::$tag => Self::$variant(FromValue::<H>::from_value(value)?),)*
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
