//! A Rust function as torch calls it, and its registration.

#![expect(unsafe_code)]

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::convert::{FromValue, ToValue};
use super::interface::{Failure, Interface};
use super::outputs::Reply;
use super::raw::{Lists, Raw};
use super::signature::Signature;
use crate::abi::{Definition, Function, Sink, Value, cause};
use crate::contain_panic;

/// What `#[op]` makes of a function, under the same name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator. Put #[op(..)] on its function"
)]
pub trait Operator: 'static {
    /// The crate whose `#[op]` it is.
    type Interface: Interface;
    /// The types that its shape function would take, as a tuple.
    type Arguments;
    /// And give.
    type Results;
    /// It has passed its check.
    const SIGNATURE: Signature;
    /// Whether [`shape`](Self::shape) does anything.
    const HAS_SHAPE: bool;

    /// On success it has sent its reply.
    fn kernel(stack: Stack<'_>, reply: Reply<'_, Self::Interface>) -> Result<(), Failure>;

    /// As [`kernel`](Self::kernel).
    fn shape(stack: Stack<'_>, reply: Reply<'_, Self::Interface>) -> Result<(), Failure>;
}

/// The arguments of one call, which fit the schema.
#[derive(Debug)]
pub struct Stack<'a>(&'a [Raw<'a>]);

impl Stack<'_> {
    /// The one at `place`.
    #[inline]
    pub fn get<O: Operator, T: FromValue<O::Interface>>(&self, place: usize) -> Result<T, Failure> {
        T::from_value(self.0[place]).map_err(|error| misfit::<O>(place, error))
    }

    /// The same, only to be referred to.
    #[inline]
    pub fn lend<O: Operator, T: FromValue<O::Interface>>(
        &self,
        place: usize,
    ) -> Result<impl Borrow<T>, Failure> {
        T::lend(self.0[place]).map_err(|error| misfit::<O>(place, error))
    }
}

#[cold]
fn misfit<O: Operator>(place: usize, error: <O::Interface as Interface>::Error) -> Failure {
    let Failure { cause, message } = O::Interface::failure(error);
    Failure { cause, message: format!("argument `{}`: {message}", O::SIGNATURE.arguments[place].0) }
}

/// # Safety
/// The table's rules for a [`Function`].
unsafe extern "C" fn function<O: Operator, const IS_SHAPE: bool>(
    arguments: *const Value,
    len: usize,
    sink: Sink<Value>,
) {
    // SAFETY: the caller's promise, which covers `Reply`'s invariant too.
    let (stack, reply) = (Stack(unsafe { Raw::slice(arguments, len) }), Reply(&sink, PhantomData));
    let run = || if IS_SHAPE { O::shape(stack, reply) } else { O::kernel(stack, reply) };
    let Failure { cause, mut message } = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(())) => return,
        Ok(Err(failure)) => failure,
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text =
                text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("with no message");
            let message = format!("panicked: {text}");
            contain_panic(|| drop(payload));
            Failure { cause: cause::OTHER, message }
        }
    };
    if cause == cause::BORROWED && O::SIGNATURE.handles() != 0 {
        message +=
            ". A TensorPtr argument is borrowed for reading: to write to one, take a TensorMut";
    }
    // SAFETY: the dispatcher keeps the sink valid until this function returns.
    unsafe { Failure { cause, message }.pour(&sink) }
}

/// An [`Operator`], as a value.
#[derive(Debug)]
pub struct Registration<I> {
    signature: Signature,
    kernel: Function,
    shape: Option<Function>,
    interface: PhantomData<I>,
}

impl<I: Interface> Registration<I> {
    /// That of `O`.
    pub fn of<O: Operator<Interface = I>>() -> Self {
        let shape = O::HAS_SHAPE.then_some(function::<O, true> as Function);
        Self {
            signature: O::SIGNATURE,
            kernel: function::<O, false>,
            shape,
            interface: PhantomData,
        }
    }

    fn define(&self) -> Result<(), I::Error> {
        let Self { ref signature, kernel, shape, .. } = *self;
        let backward = signature.backward.as_ref().map(|backward| {
            let sources = Vec::from_iter(backward.sources.iter().map(|&it| signature.place(it)));
            (backward.name, sources, backward.targets)
        });
        let (schema, device, lists) = (signature.schema(), signature.device(), Lists::default());
        let definition = Definition {
            schema: Raw::text(&schema).record(),
            device: ToValue::<I>::to_value(&device, &lists).record(),
            backward: ToValue::<I>::to_value(&backward, &lists).record(),
            borrowed: signature.handles(),
            kernel,
            shape,
        };
        // SAFETY: the values borrow from this frame, and the functions keep the table's rules.
        unsafe { I::define_op(&definition) }
    }
}

/// See `register!`.
pub fn register<I: Interface>(all: &[Registration<I>]) -> Result<(), I::Error> {
    all.iter().try_for_each(Registration::define)?;
    for Registration { signature, .. } in all {
        if let Some(backward) =
            signature.backward.as_ref().filter(|it| I::find_op(it.name).is_err())
        {
            return Err(
                crate::Error::NoBackward { op: signature.name, backward: backward.name }.into()
            );
        }
    }
    Ok(())
}
