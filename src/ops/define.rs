//! Kernels, as the dispatcher is given them.

#![expect(unsafe_code)]

use std::ptr;

use rtorchptr_types::Access;
use rtorchptr_types::abi::{Definition, Function, Sink, Value, tag};
use rtorchptr_types::ops::Raw;

use super::failure::failure;
use crate::access::operands::Operands;
use crate::ffi::Void;
use crate::ffi::op_define::op_define;
use crate::runtime::dispatcher;
use crate::runtime::gil;
use crate::{Error, Result};

struct Kernel {
    function: Function,
    /// As in a [`Definition`].
    borrowed: u64,
}

/// # Safety
/// The rules of the table's `define_op`.
pub unsafe fn define(definition: &Definition) -> Result<()> {
    let Definition { kernel, shape, borrowed, .. } = *definition;
    let both = Box::into_raw(Box::new((
        Kernel { function: kernel, borrowed },
        shape.map(|function| Kernel { function, borrowed: 0 }),
    )));
    // SAFETY: the caller's promise. The kernels are freed only if the dispatcher has not got them.
    dispatcher::locked(|| unsafe {
        let (kernel, shape) =
            (&raw const (*both).0, (*both).1.as_ref().map_or(ptr::null(), ptr::from_ref));
        let run = |kernel: *const Void, values: *const Void, len, sink: *const Void| {
            gil::detach(|| {
                (*kernel.cast::<Kernel>()).run(
                    values.cast(),
                    len,
                    sink.cast::<Sink<Value>>().read(),
                )
            });
        };
        op_define(ptr::from_ref(definition).cast(), kernel.cast(), shape.cast(), run).map_err(
            |exception| {
                drop(Box::from_raw(both));
                Error::Invalid(exception.what().into())
            },
        )
    })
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
                Ok(()) => (self.function)(values, len, sink),
                Err(error) => failure(error).pour(&sink),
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
                operands.add(unsafe { &*item.handle()?.cast() }, Access::Read)?;
            }
        }
        Ok(())
    }
}
