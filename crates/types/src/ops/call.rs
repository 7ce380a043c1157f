//! Calling an operator by its name.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::{fmt, thread};

use once_cell::race::OnceBox;

use super::convert::{FromValue, ToValue, for_tuples};
use super::interface::Interface;
use super::raw::{Lists, Raw};
use crate::abi::{Sink, Value, tag};

/// An operator that torch's dispatcher has. Each crate's `Op` is this, and has an example.
pub struct Op<I: Interface>(Arc<(String, I::Overloads)>);

impl<I: Interface> Op<I> {
    /// Finds one by its name, such as `aten::add`, or one overload, such as `aten::add.Tensor` or
    /// `aten::sum.default`. With no overload, each call goes to the first that its arguments fit.
    ///
    /// # Errors
    /// If there is none.
    pub fn find(name: &str) -> Result<Self, I::Error> {
        Ok(Self(Arc::new((name.into(), I::find_op(name)?))))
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
    pub fn call<R: FromValue<I>>(&self, arguments: impl Arguments<I>) -> Result<R, I::Error> {
        // SAFETY: it is checked.
        unsafe { self.run(&arguments, true) }
    }

    /// As [`call`](Self::call), also for operators that skip bounds checks, change a tensor's shape
    /// or storage in place, or return uninitialised memory.
    ///
    /// # Safety
    /// The arguments are as the operator assumes. No other thread uses a tensor whose shape or storage
    /// it changes. What it leaves uninitialised is written before it is read, and before a guard is taken.
    pub unsafe fn call_unchecked<R: FromValue<I>>(
        &self,
        arguments: impl Arguments<I>,
    ) -> Result<R, I::Error> {
        // SAFETY: the caller vouches for what the operator does not check itself.
        unsafe { self.run(&arguments, false) }
    }

    /// # Safety
    /// As for `call_unchecked`, unless `is_checked`.
    #[inline]
    unsafe fn run<R: FromValue<I>>(
        &self,
        arguments: &impl Arguments<I>,
        is_checked: bool,
    ) -> Result<R, I::Error> {
        /// # Safety
        /// The table's rules for a sink of one value, whose context is as below.
        unsafe extern "C" fn accept<I: Interface, R: FromValue<I>>(
            context: *mut c_void,
            value: *const Value,
            _: usize,
        ) {
            // SAFETY: `run` passes a `Taken` that outlives the call, and the sink is given a live
            // value.
            let (taken, value) =
                unsafe { (&mut *context.cast::<Taken<I, R>>(), Raw::slice(value, 1)[0]) };
            let take = || R::from_value(value).map(|it| taken.0 = Some(it));
            match catch_unwind(AssertUnwindSafe(take)) {
                Ok(Ok(())) => {}
                failed => taken.1 = Some(failed),
            }
        }
        /// The failure is apart, since copying all of a `Result` that was just stored would stall.
        type Taken<I, R> = (Option<R>, Option<thread::Result<Result<(), <I as Interface>::Error>>>);

        let mut taken: Taken<I, R> = (None, None);
        let sink = Sink { accept: accept::<I, R>, context: (&raw mut taken).cast() };
        arguments.with(&Lists::default(), |values| {
            // SAFETY: the caller's promise, and `Raw`'s invariant.
            let call = OnThisThread(|| unsafe {
                I::call_op(&self.0.1, Raw::records(values), is_checked, sink)
            });
            I::detached(|| OnThisThread(call.into_inner()())).into_inner()
        })?;
        if let Some(failed) = taken.1 {
            failed.unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        Ok(taken.0.expect("a call that succeeds gives its results"))
    }
}

/// An operator that is found when it is first called.
#[expect(missing_debug_implementations, reason = "it is only ever a hidden static")]
pub struct Kept<I: Interface>(&'static str, OnceBox<Op<I>>);

impl<I: Interface> Kept<I> {
    /// The name is as for [`Op::find`].
    pub const fn new(name: &'static str) -> Self {
        Self(name, OnceBox::new())
    }

    /// As [`Op::call`].
    #[inline]
    pub fn call<R: FromValue<I>>(&self, arguments: impl Arguments<I>) -> Result<R, I::Error> {
        self.1.get_or_try_init(|| Op::find(self.0).map(Box::new))?.call(arguments)
    }
}

/// Passes through [`Interface::detached`], whose bounds are there to keep Python's objects out.
struct OnThisThread<T>(T);

// SAFETY: it never leaves this thread, and what we put in it needs no GIL.
unsafe impl<T> Send for OnThisThread<T> {}

impl<T> OnThisThread<T> {
    fn into_inner(self) -> T {
        self.0
    }
}

impl<I: Interface> Clone for Op<I> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I: Interface> fmt::Debug for Op<I> {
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

impl<I: Interface, T: ToValue<I>> ToValue<I> for Named<'_, T> {
    fn to_value<'a>(&'a self, lists: &'a Lists) -> Raw<'a> {
        lists.keep(tag::NAMED, [Raw::text(self.0), self.1.to_value(lists)])
    }
}

/// The arguments of a call.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of arguments",
    note = "give a tuple or a slice of values. One argument is `(&tensor,)`"
)]
pub trait Arguments<I: Interface> {
    #[doc(hidden)]
    fn with<R>(&self, lists: &Lists, f: impl FnOnce(&[Raw<'_>]) -> R) -> R;
}

impl<I: Interface, T: ToValue<I>> Arguments<I> for &[T] {
    fn with<R>(&self, lists: &Lists, f: impl FnOnce(&[Raw<'_>]) -> R) -> R {
        f(&Vec::from_iter(self.iter().map(|value| value.to_value(lists))))
    }
}

macro_rules! tuple {
    ($($type:ident $index:tt)*) => {
        impl<I: Interface, $($type: ToValue<I>),*> Arguments<I> for ($($type,)*) {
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
