//! Operators, in both directions.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::{ptr, slice};

use rtorchptr::__private::{self as engine, Overloads};
use rtorchptr_types::abi::{self, Definition, Sink, Value};

use super::failure::entries;

entries! {
    fn define_op(definition: *const Definition) {
        engine::define(&*definition, None)
    }

    fn define_op_with(definition: *const Definition, options: *const Value) {
        engine::define(&*definition, Some(&*options))
    }

    fn find_op(name: *const u8, len: usize) -> out: *mut abi::Overloads {
        let found = Overloads::find(&String::from_utf8_lossy(slice::from_raw_parts(name, len)))?;
        Ok(Box::into_raw(Box::new(found)).cast())
    }

    fn call_op(op: *mut abi::Overloads, arguments: *const Value, len: usize, is_checked: bool, sink: Sink<Value>) {
        (*op.cast::<Overloads>()).call(slice::from_raw_parts(arguments, len), is_checked, sink)
    }

    fn num_threads() -> out: usize {
        engine::num_threads()
    }
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn release_op(op: *mut abi::Overloads) {
    // SAFETY: it came from `find_op`.
    drop(unsafe { Box::from_raw(op.cast::<Overloads>()) });
}

/// # Safety
/// The table's rules.
pub(super) unsafe extern "C" fn fan_out(
    count: usize,
    task: unsafe extern "C" fn(*mut c_void, usize),
    context: *mut c_void,
) {
    let context = context.expose_provenance();
    // SAFETY: the extension keeps its context valid for the call, on any thread.
    engine::fan_out(count, &|index| unsafe {
        task(ptr::with_exposed_provenance_mut(context), index)
    });
}
