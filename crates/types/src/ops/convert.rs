//! Rust's types as an operator's values, and back.

#![expect(unsafe_code)]

use std::borrow::Borrow;

use num_complex::Complex64;

use super::interface::Interface;
use super::raw::{Lists, Raw};
use crate::abi::tag;
use crate::guard::{Contiguous, Guard, Item, Mode, Read};
use crate::{DType, Dims, Error, Layout, MemoryFormat};

/// What can be given to an operator.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be given to torch as a value")]
pub trait ToValue<I: Interface> {
    #[doc(hidden)]
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a>;
}

/// What an operator's value can be taken as.
#[diagnostic::on_unimplemented(message = "a value of torch's cannot be taken as `{Self}`")]
pub trait FromValue<I: Interface>: Sized {
    #[doc(hidden)]
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error>;

    /// For a kernel that takes a `&Self`.
    #[doc(hidden)]
    #[inline]
    fn lend(value: Raw<'_>) -> Result<impl Borrow<Self>, I::Error> {
        Self::from_value(value)
    }
}

macro_rules! plain {
    ($($type:ty: |$this:ident| $to:expr, |$value:ident| $from:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<I: Interface> ToValue<I> for $type {
            #[inline]
            fn to_value<'a>(&'a self, _: &'a Lists) -> Raw<'a> {
                let $this = self;
                $to
            }
        }

        #[diagnostic::do_not_recommend]
        impl<I: Interface> FromValue<I> for $type {
            #[inline]
            fn from_value($value: Raw<'_>) -> Result<Self, I::Error> {
                Ok($from)
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty)*) => {
        plain! { $($type: |this| to_integer(*this), |value| integer(value)?;)* }
    };
}

macro_rules! coded {
    ($($type:ty: $tag:ident),*) => {
        plain! { $($type:
            |this| Raw::new(tag::$tag, [*this as usize, 0]),
            |value| decode(value, tag::$tag, <$type>::from_code)?;
        )* }
    };
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
coded!(DType: DTYPE, Layout: LAYOUT, MemoryFormat: MEMORY_FORMAT);
plain! {
    (): |_this| Raw::NONE, |_value| ();
    bool: |this| Raw::new(tag::BOOL, [*this as usize, 0]), |value| value.words(tag::BOOL)?[0] != 0;
    f64: |this| Raw::new(tag::FLOAT, [bits(*this), 0]), |value| real(value)?;
    f32: |this| Raw::new(tag::FLOAT, [bits((*this).into()), 0]), |value| real(value)? as f32;
    Complex64: |this| Raw::new(tag::COMPLEX, [this.re, this.im].map(bits)), |value| complex(value)?;
    String: |this| Raw::text(this), |value| String::from_utf8_lossy(value.bytes()?).into_owned();
}

#[inline]
fn to_integer<'a>(value: impl TryInto<i64>) -> Raw<'a> {
    value.try_into().map_or(Raw::new(tag::OTHER, [0; 2]), Raw::int)
}

#[inline]
fn integer<T: TryFrom<i64>>(value: Raw<'_>) -> Result<T, Error> {
    let value = value.words(tag::INT)?[0] as i64;
    value.try_into().map_err(|_| Error::OutOfRange { value, of: std::any::type_name::<T>() })
}

#[inline]
fn bits(value: f64) -> usize {
    value.to_bits() as usize
}

/// An operator's `Scalar` may be either.
#[inline]
fn real(value: Raw<'_>) -> Result<f64, Error> {
    match value.tag() {
        tag::INT => Ok(integer::<i64>(value)? as f64),
        _ => Ok(f64::from_bits(value.words(tag::FLOAT)?[0] as u64)),
    }
}

fn complex(value: Raw<'_>) -> Result<Complex64, Error> {
    let [re, im] = value.words(tag::COMPLEX)?.map(|word| f64::from_bits(word as u64));
    Ok(Complex64 { re, im })
}

fn decode<T>(value: Raw<'_>, tag: u32, from_code: fn(i8) -> Option<T>) -> Result<T, Error> {
    let code = value.words(tag)?[0] as i64;
    let unknown = Error::OutOfRange { value: code, of: "the codes that this extension knows" };
    code.try_into().ok().and_then(from_code).ok_or(unknown)
}

impl<I: Interface> ToValue<I> for str {
    fn to_value<'a>(&'a self, _: &'a Lists) -> Raw<'a> {
        Raw::text(self)
    }
}

impl<I: Interface, T: ToValue<I> + ?Sized> ToValue<I> for &T {
    #[inline]
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        T::to_value(self, lists)
    }
}

impl<I: Interface> ToValue<I> for Box<dyn ToValue<I>> {
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        (**self).to_value(lists)
    }
}

impl<I: Interface, T: ToValue<I>> ToValue<I> for Option<T> {
    #[inline]
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        self.as_ref().map_or(Raw::NONE, |value| value.to_value(lists))
    }
}

impl<I: Interface, T: FromValue<I>> FromValue<I> for Option<T> {
    #[inline]
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        (value.tag() != tag::NONE).then(|| T::from_value(value)).transpose()
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<I: Interface, $($generics)*> ToValue<I> for $type {
            fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
                lists.keep(tag::LIST, self.iter().map(|item| ToValue::<I>::to_value(item, lists)))
            }
        }
    )*};
}

sequences! {
    [T: ToValue<I>] [T];
    [T: ToValue<I>] Vec<T>;
    [T: ToValue<I>, const N: usize] [T; N];
    [] Dims;
}

impl<I: Interface, T: FromValue<I>> FromValue<I> for Vec<T> {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        value.items(tag::LIST)?.iter().map(|&item| T::from_value(item)).collect()
    }
}

impl<I: Interface, M: Mode, T: Item, const N: usize> FromValue<I> for Guard<I::Loan, M, T, N> {
    #[inline]
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        let handle = value.handle()?;
        // SAFETY: by `Raw`'s invariant it is a handle, and by `Interface`'s promise the loan is as wanted.
        unsafe { Self::lent_by(|wanted| I::lend(handle, wanted)) }
    }
}

impl<I: Interface, T: FromValue<I>, const N: usize> FromValue<I> for [T; N] {
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        let items = Vec::<T>::from_value(value)?;
        items
            .try_into()
            .map_err(|it: Vec<T>| Error::ItemCount { expected: N, found: it.len() }.into())
    }
}

impl<I: Interface, T: Item, const N: usize> FromValue<I> for Contiguous<I::Loan, T, N> {
    #[inline]
    fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
        <Guard<I::Loan, Read, T, N> as FromValue<I>>::from_value(value)?.contiguous()
    }
}

/// Calls a macro with the types and the indices of each tuple from 2 to 16 long.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each [A 0] B 1 C 2 D 3 E 4 F 5 G 6 H 7 J 8 K 9 L 10 M 11 N 12 O 13 P 14 Q 15);
    };
    ($each:ident [$($done:tt)*]) => {};
    ($each:ident [$($done:tt)*] $type:ident $index:tt $($rest:tt)*) => {
        $each!($($done)* $type $index);
        for_tuples!($each [$($done)* $type $index] $($rest)*);
    };
}
pub(super) use for_tuples;

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<I: Interface, $($type: ToValue<I>),*> ToValue<I> for ($($type),*) {
            fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
                lists.keep(tag::LIST, [$(self.$index.to_value(lists)),*])
            }
        }

        #[diagnostic::do_not_recommend]
        impl<I: Interface, $($type: FromValue<I>),*> FromValue<I> for ($($type),*) {
            fn from_value(value: Raw<'_>) -> Result<Self, I::Error> {
                let (items, expected) = (value.items(tag::LIST)?, [$($index),*].len());
                if items.len() != expected {
                    return Err(Error::ResultCount { expected, found: items.len() }.into());
                }
                Ok(($($type::from_value(items[$index])?),*))
            }
        }
    };
}
for_tuples!(tuple);
