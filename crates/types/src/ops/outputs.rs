//! What a kernel can give.

use std::fmt::Display;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::arguments::Argument;
use super::convert::{ToValue, for_tuples};
use super::host::{Failure, Host};
use super::raw::Lists;
use super::signature::Type;
use crate::DType;
use crate::table::{Sink, Value, cause};

/// Where a function's results go.
///
/// # Invariants
/// The sink may be called on this thread for `'a`.
#[derive(Debug)]
pub struct Reply<'a, H>(pub(super) &'a Sink<Value>, pub(super) PhantomData<H>);

impl<H: Host> Reply<'_, H> {
    /// Gives them to torch.
    #[inline]
    pub fn send(self, results: &impl ToValue<H>) {
        // SAFETY: the invariant.
        unsafe { results.to_value(&Lists::default()).pour(self.0) }
    }
}

/// The type that a kernel returns.
#[diagnostic::on_unimplemented(
    message = "an operator cannot return `{Self}`",
    note = "it returns nothing, a TensorPtr, a number, a bool, a String, a DType, a Vec or an Option \
            of one of those, or a tuple of them. Any of that may be in a Result"
)]
pub trait Output<H: Host> {
    /// In the schema.
    const TYPES: &'static [Type];
    /// In a shape function.
    type Shape: ToValue<H> + Clone;
    /// Without any `Result` around it.
    type Results: ToValue<H>;

    /// Those, or why there are none.
    fn into_results(self) -> Result<Self::Results, Failure>;
}

/// Makes a type that is an [`Argument`] an [`Output`] too.
#[doc(hidden)]
#[macro_export]
macro_rules! one_result {
    ($host:ty: $([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> $crate::ops::Output<$host> for $type {
            const TYPES: &'static [$crate::ops::Type] = &[<Self as $crate::ops::Argument<$host>>::TYPE];
            type Shape = <Self as $crate::ops::Argument<$host>>::Shape;
            type Results = Self;

            #[inline]
            fn into_results(self) -> std::result::Result<Self, $crate::ops::Failure> {
                Ok(self)
            }
        }
    )*};
}

macro_rules! plain {
    ($($type:ty)*) => { one_result!(H: $([H: Host] $type),*); };
}
plain!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64 bool String DType);
one_result!(H: [H: Host, T: Argument<H> + ToValue<H>] Vec<T>, [H: Host, T: Argument<H> + ToValue<H>] Option<T>);

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        impl<H: Host, $($type: Argument<H> + ToValue<H>),*> Output<H> for ($($type),*) {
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

impl<H: Host, T: Output<H>, E: Display + 'static> Output<H> for Result<T, E> {
    const TYPES: &'static [Type] = T::TYPES;
    type Shape = T::Shape;
    type Results = T::Results;

    #[inline]
    fn into_results(self) -> Result<Self::Results, Failure> {
        self.map_err(failure::<H, E>)?.into_results()
    }
}

#[cold]
fn failure<H: Host, E: Display + 'static>(error: E) -> Failure {
    // It may have a Python exception inside, so it is leaked if the host cannot vouch for the GIL.
    let mut error = ManuallyDrop::new(Some(error));
    H::recognise(&mut *error).map(H::failure).unwrap_or_else(|| {
        let mut message = crate::NO_INTERPRETER.into();
        H::resumed(&mut || error.take().into_iter().for_each(|it| message = it.to_string()));
        Failure { cause: cause::OTHER, message }
    })
}
