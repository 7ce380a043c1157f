//! What a kernel can give.

#![expect(unsafe_code)]

use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::arguments::Argument;
use super::convert::{ToValue, for_tuples};
use super::failure::Failure;
use super::interface::Interface;
use super::raw::Lists;
use super::scalar::Scalar;
use super::signature::Type;
use crate::DType;
use crate::abi::{Sink, Value, cause};

/// Where a function's results go.
///
/// # Invariants
/// The sink may be called on this thread for `'a`.
#[derive(Debug)]
pub struct Reply<'a, I>(pub(super) &'a Sink<Value>, pub(super) PhantomData<I>);

impl<I: Interface> Reply<'_, I> {
    /// Gives them to torch.
    #[inline]
    pub fn send(self, results: &impl ToValue<I>) {
        // SAFETY: a `Reply` exists only during its kernel's call, for which the sink is valid.
        unsafe { results.to_value(&Lists::default()).pour(self.0) }
    }
}

/// The type that a kernel returns.
#[diagnostic::on_unimplemented(
    message = "an operator cannot return `{Self}`",
    note = "it returns nothing, a TensorPtr, a number, a bool, a String, a DType, a Vec or an Option \
            of one of those, or a tuple of them. Any of that may be in a Result",
    note = "to return elements, write Buffer::collect(values)?.into_tensor(shape)"
)]
pub trait Output<I: Interface> {
    /// In the schema.
    const TYPES: &'static [Type];
    /// In a shape function.
    type Shape: ToValue<I> + Clone;
    /// Without any `Result` around it.
    type Results: ToValue<I>;

    /// Those, or why there are none.
    fn into_results(self) -> Result<Self::Results, Failure>;
}

/// Makes a type that is an [`Argument`] an [`Output`] too.
#[doc(hidden)]
#[macro_export]
macro_rules! one_result {
    ($interface:ty: $([$($generics:tt)*] $type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $crate::ops::Output<$interface> for $type {
            const TYPES: &'static [$crate::ops::Type] = &[<Self as $crate::ops::Argument<$interface>>::TYPE];
            type Shape = <Self as $crate::ops::Argument<$interface>>::Shape;
            type Results = Self;

            #[inline]
            fn into_results(self) -> std::result::Result<Self, $crate::ops::Failure> {
                Ok(self)
            }
        }
    )*};
}

macro_rules! plain {
    ($($type:ty)*) => { one_result!(I: $([I: Interface] $type),*); };
}
plain!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64 bool Scalar String DType);
one_result!(I: [I: Interface, T: Argument<I> + ToValue<I>, const N: usize] [T; N]);
one_result!(I: [I: Interface, T: Argument<I> + ToValue<I>] Vec<T>, [I: Interface, T: Argument<I> + ToValue<I>] Option<T>);

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<I: Interface, $($type: Argument<I> + ToValue<I>),*> Output<I> for ($($type),*) {
            const TYPES: &'static [Type] = &[$($type::TYPE),*];
            type Shape = ($($type::Shape),*);
            type Results = Self;

            #[inline]
            fn into_results(self) -> Result<Self, Failure> {
                Ok(self)
            }
        }
    };
}
tuple!();
for_tuples!(tuple);

impl<I: Interface, T: Output<I>, E: Display + 'static> Output<I> for Result<T, E> {
    const TYPES: &'static [Type] = T::TYPES;
    type Shape = T::Shape;
    type Results = T::Results;

    #[inline]
    fn into_results(self) -> Result<Self::Results, Failure> {
        self.map_err(failure::<I, E>)?.into_results()
    }
}

#[cold]
fn failure<I: Interface, E: Display + 'static>(error: E) -> Failure {
    // It may have a Python exception inside, so it is leaked if the interface cannot vouch for the GIL.
    let mut error = ManuallyDrop::new(Some(error));
    I::recognise(&mut *error).map(I::failure).unwrap_or_else(|| {
        let mut message = crate::NO_INTERPRETER.into();
        I::resumed(&mut || error.take().into_iter().for_each(|it| message = it.to_string()));
        Failure::new(cause::OTHER, message)
    })
}
