//! A Rust function as torch calls it, and its registration.

#![expect(unsafe_code)]

use std::any::Any;
use std::borrow::Borrow;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::call::{Named, named};
use super::convert::{FromValue, ToValue};
use super::failure::Failure;
use super::interface::Interface;
use super::outputs::Reply;
use super::raw::{Lists, Raw};
use super::signature::Signature;
use crate::abi::{Definition, Function, Sink, Value, cause};
use crate::contain_panic;

/// What `#[op]` makes of a function, under the same name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator. Put #[op(..)] on its function"
)]
pub trait Operator: Sized + 'static {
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

    /// Adds those that its `signature` has.
    fn defaults(defaults: &mut Defaults<'_, Self::Interface>);

    /// On success it has sent its reply.
    fn kernel(stack: Stack<'_>, reply: Reply<'_, Self::Interface>) -> Result<(), Failure>;

    /// As [`kernel`](Self::kernel).
    fn shape(stack: Stack<'_>, reply: Reply<'_, Self::Interface>) -> Result<(), Failure>;

    /// All that, as a value.
    fn registration() -> Registration<Self::Interface> {
        Registration {
            signature: Self::SIGNATURE,
            defaults: Self::defaults,
            kernel: function::<Self, Kernel>,
            shape: Self::HAS_SHAPE.then_some(function::<Self, Shape> as Function),
            check: function::<Self, Check>,
        }
    }
}

/// The default values of an operator's arguments.
#[expect(missing_debug_implementations, reason = "only #[op] sees it")]
pub struct Defaults<'a, I: Interface>(Vec<Named<'a, Box<dyn ToValue<I>>>>);

impl<'a, I: Interface> Defaults<'a, I> {
    /// That of the argument `name`.
    pub fn add(&mut self, name: &'a str, value: impl ToValue<I> + 'static) {
        self.0.push(named(name, Box::new(value)));
    }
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
    let mut failure = O::Interface::failure(error);
    failure.message.insert_str(0, &format!("argument `{}`: ", O::SIGNATURE.arguments[place].0));
    failure
}

/// One of the three things that torch may ask of an operator.
trait Job {
    fn run<O: Operator>(stack: Stack<'_>, reply: Reply<'_, O::Interface>) -> Result<(), Failure>;
}

enum Kernel {}
enum Shape {}
enum Check {}

impl Job for Kernel {
    #[inline]
    fn run<O: Operator>(stack: Stack<'_>, reply: Reply<'_, O::Interface>) -> Result<(), Failure> {
        O::kernel(stack, reply)
    }
}

impl Job for Shape {
    fn run<O: Operator>(stack: Stack<'_>, reply: Reply<'_, O::Interface>) -> Result<(), Failure> {
        O::shape(stack, reply)
    }
}

impl Job for Check {
    fn run<O: Operator>(stack: Stack<'_>, reply: Reply<'_, O::Interface>) -> Result<(), Failure> {
        for (place, (&value, (_, declared))) in
            stack.0.iter().zip(O::SIGNATURE.arguments).enumerate()
        {
            declared.check(value).map_err(|error| misfit::<O>(place, error.into()))?;
        }
        reply.send(&());
        Ok(())
    }
}

/// # Safety
/// The table's rules for a [`Function`].
unsafe extern "C" fn function<O: Operator, J: Job>(
    arguments: *const Value,
    len: usize,
    sink: Sink<Value>,
) {
    // SAFETY: the dispatcher keeps the `len` values and the sink valid until this function returns.
    let run =
        || unsafe { J::run::<O>(Stack(Raw::slice(arguments, len)), Reply(&sink, PhantomData)) };
    let call = &mut || {
        let mut failure = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => return,
            Ok(Err(failure)) => failure,
            Err(payload) => panicked(payload),
        };
        if failure.cause == cause::BORROWED && O::SIGNATURE.handles() != 0 {
            failure.message +=
                ". A TensorPtr argument is borrowed for reading: to write to one, take a TensorMut";
        }
        // SAFETY: as above.
        unsafe { failure.pour(O::SIGNATURE.name, &sink) }
    };
    #[cfg(feature = "python")]
    super::attachment::known_to_be_detached(call);
    #[cfg(not(feature = "python"))]
    call();
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> Failure {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("with no message");
    let message = format!("panicked: {text}");
    contain_panic(|| drop(payload));
    Failure::new(cause::OTHER, message)
}

/// An [`Operator`], as a value.
#[derive(Debug)]
pub struct Registration<I: Interface> {
    pub(super) signature: Signature,
    defaults: fn(&mut Defaults<'_, I>),
    kernel: Function,
    shape: Option<Function>,
    check: Function,
}

impl<I: Interface> Registration<I> {
    fn define(&self) -> Result<(), I::Error> {
        let Self { ref signature, kernel, shape, check, .. } = *self;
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
        let mut defaults = Defaults(Vec::new());
        signature.left_out().for_each(|name| defaults.add(name, ()));
        (self.defaults)(&mut defaults);
        let options = (
            signature.is_pure,
            check as usize,
            signature.is_composite,
            signature.autocast,
            defaults.0,
        );
        // SAFETY: the values borrow from this frame, and the functions keep the table's rules.
        unsafe {
            I::define_op_with(&definition, &ToValue::<I>::to_value(&options, &lists).record())
        }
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
