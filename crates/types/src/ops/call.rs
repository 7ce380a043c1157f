//! Calling an operator by its name.

use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::convert::{FromValue, ToValue, for_tuples};
use super::host::Host;
use super::raw::{Lists, Raw};
use crate::table::{Sink, Value, tag};

/// An operator that torch's dispatcher has. Each crate's `Op` is this, and has an example.
pub struct Op<H: Host>(Arc<(String, H::Overloads)>);

impl<H: Host> Op<H> {
    /// Finds one by its name, such as `aten::add`, or one overload, such as `aten::add.Tensor` or
    /// `aten::sum.default`. With no overload, each call goes to the first that its arguments fit.
    ///
    /// # Errors
    /// If there is none.
    pub fn find(name: &str) -> Result<Self, H::Error> {
        Ok(Self(Arc::new((name.into(), H::find_op(name)?))))
    }

    /// Runs it, on any thread and without the GIL, under this thread's grad mode.
    ///
    /// `arguments` is a tuple or a slice. Keyword arguments come last, from [`named`]. The result is
    /// taken as `()`, one value or a tuple. Meanwhile each tensor that the schema mutates is borrowed
    /// for writing, and each other one for reading. An `out=` may be resized, so all of its storage is.
    ///
    /// # Errors
    /// If the arguments do not fit the schema, a guard is in the way, a tensor does not fit its
    /// storage, the operator fails, or it is one that needs [`call_unchecked`](Self::call_unchecked).
    #[inline]
    pub fn call<R: FromValue<H>>(&self, arguments: impl Arguments<H>) -> Result<R, H::Error> {
        // SAFETY: it is checked.
        unsafe { self.run(&arguments, true) }
    }

    /// As [`call`](Self::call), also for operators that skip bounds checks, change a tensor's shape
    /// or storage in place, or return uninitialised memory.
    ///
    /// # Safety
    /// The arguments are as the operator assumes. No other thread uses a tensor whose shape or storage
    /// it changes. What it leaves uninitialised is written before it is read, and before a guard is taken.
    pub unsafe fn call_unchecked<R: FromValue<H>>(
        &self,
        arguments: impl Arguments<H>,
    ) -> Result<R, H::Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&arguments, false) }
    }

    /// # Safety
    /// As for `call_unchecked`, unless `is_checked`.
    #[inline]
    unsafe fn run<R: FromValue<H>>(
        &self,
        arguments: &impl Arguments<H>,
        is_checked: bool,
    ) -> Result<R, H::Error> {
        /// # Safety
        /// The table's rules for a sink of one value, whose context is as below.
        unsafe extern "C" fn accept<H: Host, R: FromValue<H>>(
            context: *mut c_void,
            value: *const Value,
            _: usize,
        ) {
            // SAFETY: the caller's promise.
            let (taken, value) =
                unsafe { (&mut *context.cast::<Taken<H, R>>(), Raw::slice(value, 1)[0]) };
            *taken = Some(catch_unwind(AssertUnwindSafe(|| R::from_value(value))));
        }
        type Taken<H, R> = Option<std::thread::Result<Result<R, <H as Host>::Error>>>;

        let mut taken: Taken<H, R> = None;
        let sink = Sink { accept: accept::<H, R>, context: (&raw mut taken).cast() };
        arguments.with(&Lists::default(), |values| {
            // SAFETY: the caller's promise, and `Raw`'s invariant.
            let call = OnThisThread(|| unsafe {
                H::call_op(&self.0.1, Raw::records(values), is_checked, sink)
            });
            H::detached(|| OnThisThread(call.into_inner()())).into_inner()
        })?;
        taken
            .expect("a call that succeeds gives its results")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Passes through [`Host::detached`], whose bounds are there to keep Python's objects out.
struct OnThisThread<T>(T);

// SAFETY: it never leaves this thread, and what we put in it needs no GIL.
unsafe impl<T> Send for OnThisThread<T> {}

impl<T> OnThisThread<T> {
    fn into_inner(self) -> T {
        self.0
    }
}

impl<H: Host> Clone for Op<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Host> fmt::Debug for Op<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Op").field(&self.0.0).finish()
    }
}

/// What [`named`] gives.
#[derive(Clone, Copy, Debug)]
pub struct Named<'a, T>(&'a str, T);

/// A keyword argument, as in `named("alpha", 2)` or `named("out", &tensor)`.
pub fn named<T>(name: &str, value: T) -> Named<'_, T> {
    Named(name, value)
}

impl<H: Host, T: ToValue<H>> ToValue<H> for Named<'_, T> {
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        lists.keep(tag::NAMED, [Raw::text(self.0), self.1.to_value(lists)])
    }
}

/// The arguments of a call.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of arguments",
    note = "give a tuple or a slice of values. One argument is `(&tensor,)`"
)]
pub trait Arguments<H: Host> {
    #[doc(hidden)]
    fn with<R>(&self, lists: &Lists, f: impl FnOnce(&[Raw<'_>]) -> R) -> R;
}

impl<H: Host, T: ToValue<H>> Arguments<H> for &[T] {
    fn with<R>(&self, lists: &Lists, f: impl FnOnce(&[Raw<'_>]) -> R) -> R {
        f(&Vec::from_iter(self.iter().map(|value| value.to_value(lists))))
    }
}

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        impl<H: Host, $($type: ToValue<H>),*> Arguments<H> for ($($type,)*) {
            #[inline]
            fn with<R>(&self, _lists: &Lists, f: impl FnOnce(&[Raw<'_>]) -> R) -> R {
                f(&[$(self.$index.to_value(_lists)),*])
            }
        }
    };
}
tuple!();
tuple!(A 0);
for_tuples!(tuple);
