//! Kernels, as the dispatcher is given them.

#![expect(unsafe_code)]

use std::{mem, ptr};

use rtorchptr_types::abi::{Definition, Function, Sink, Value, tag};
use rtorchptr_types::ops::Raw;

use super::failure::failure;
#[cfg(feature = "python")]
use super::tracing::{protect, register};
use crate::access::composite::in_kernel;
use crate::access::keep_alive::{Exclusivity, exclusivity};
use crate::access::operands::Operands;
use crate::ffi::Void;
use crate::ffi::op_call::{Operand, Usage};
use crate::ffi::op_define::op_define;
use crate::runtime::{dispatcher, gil, table};
use crate::{Error, Result, StorageImpl};

struct Kernel {
    function: Function,
    /// As in a [`Definition`].
    borrowed: u64,
    is_composite: bool,
}

/// # Safety
/// The rules of the table's `define_op_with`, or with no `options` of its `define_op`.
pub unsafe fn define(definition: &Definition, options: Option<&Value>) -> Result<()> {
    let Definition { kernel, shape, borrowed, .. } = *definition;
    // SAFETY: the options are a live value, whose second item is the address of a `Function`.
    let (check, is_composite) = unsafe {
        let options = options.map(|it| Raw::slice(it, 1)[0].items(tag::LIST)).transpose()?;
        let word = |place: usize, tag| options?.get(place)?.words(tag).ok().map(|[word, _]| word);
        let function = |it| mem::transmute::<*const (), Function>(ptr::with_exposed_provenance(it));
        (word(1, tag::INT).map(function), word(2, tag::BOOL) == Some(1))
    };
    let functions = [(Some(kernel), borrowed), (shape, 0), (check, 0)];
    let all =
        Box::new(functions.map(|(function, borrowed)| {
            Some(Kernel { function: function?, borrowed, is_composite })
        }));
    let [kernel, shape, check] =
        all.each_ref().map(|it| it.as_ref().map_or(ptr::null(), ptr::from_ref).cast());
    // SAFETY: the caller vouches for `definition` and `options`. C++ gives `run` only those three, with values and a
    // sink that are good for the call, and they are leaked below if it has kept them.
    let new = dispatcher::locked(|| unsafe {
        let run = |kernel: *const Void, values: *const Void, len, sink: *const Void| {
            let sink = sink.cast::<Sink<Value>>().read();
            gil::detach(|| (*kernel.cast::<Kernel>()).run(values.cast(), len, sink));
        };
        let definition = ptr::from_ref(definition).cast();
        let options = options.map_or(ptr::null(), ptr::from_ref).cast();
        let bind = |device| (table::get().streams.bind_context)(device);
        op_define(definition, options, kernel, shape, check, run, is_exclusive, protect, bind)
    })
    .map_err(|exception| Error::Invalid(exception.what().into()))?;
    mem::forget(all);
    if new.is_empty() { Ok(()) } else { register(&new, definition.kernel as usize) }
}

fn is_exclusive(storage: &StorageImpl) -> bool {
    matches!(exclusivity(storage), Ok(Exclusivity::Exclusive | Exclusivity::Allocated))
}

/// Without Python there is no compiler.
#[cfg(not(feature = "python"))]
fn register(_: &str, _: usize) -> Result<()> {
    Ok(())
}

#[cfg(not(feature = "python"))]
fn protect(_: &crate::TensorImpl) -> bool {
    true
}

impl Kernel {
    /// # Safety
    /// The table's rules for a [`Function`].
    #[inline]
    unsafe fn run(&self, values: *const Value, len: usize, sink: Sink<Value>) {
        let mut operands = Operands::of_kernel();
        // SAFETY: the dispatcher keeps the `len` values and the sink valid for this call.
        unsafe {
            match self.borrow(Raw::slice(values, len), &mut operands) {
                Ok(()) => in_kernel(self.is_composite, || (self.function)(values, len, sink)),
                Err(error) => failure(error).pour("", &sink),
            }
        }
    }

    #[inline]
    fn borrow(&self, arguments: &[Raw<'_>], operands: &mut Operands) -> Result<()> {
        for (_, argument) in
            arguments.iter().enumerate().filter(|(place, _)| self.borrowed >> place & 1 == 1)
        {
            let items =
                if argument.tag() == tag::LIST { argument.items(tag::LIST)? } else { &[*argument] };
            for item in items.iter().filter(|item| item.tag() == tag::TENSOR) {
                // SAFETY: by `Raw`'s invariant it is a tensor, beside a strong reference.
                let tensor = unsafe { &*item.handle()?.cast() };
                operands.add_all(&[Operand { tensor, usage: Usage::Read }])?;
            }
        }
        Ok(())
    }
}
