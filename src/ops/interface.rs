//! The engine, as the operators' shared logic sees it.

#![expect(unsafe_code)]

use std::any::Any;

use rtorchptr_types::abi::{self, Definition, Sink, Value};
use rtorchptr_types::guard::Wanted;
use rtorchptr_types::ops::{Failure, Interface, take_error};

use super::call::Overloads;
use super::define::define;
use super::failure::failure;
use super::threads::{fan_out, num_threads};
use crate::access::loan::Loan;
use crate::access::tracking::Tracking;
use crate::ffi::stream::Stream;
use crate::ffi::twins::Twin;
use crate::runtime::gil;
use crate::{Device, Error, Result, TensorImpl, TensorPtr};

/// See [`Interface`].
#[derive(Debug)]
pub enum Engine {}

// SAFETY: the table's entries are these same functions.
unsafe impl Interface for Engine {
    type Tensor = TensorPtr;
    type Device = Device;
    type Stream = Stream;
    type Loan = Loan;
    type Error = Error;
    type Overloads = Overloads;

    #[inline]
    fn handle(tensor: &TensorPtr) -> *mut abi::Tensor {
        std::ptr::from_ref::<TensorImpl>(tensor).cast_mut().cast()
    }

    #[inline]
    unsafe fn take_over(handle: *mut abi::Tensor) -> TensorPtr {
        // SAFETY: the caller's promise, and a handle is neither null nor undefined.
        unsafe { TensorPtr::from_raw(handle.cast()).unwrap_unchecked() }
    }

    #[inline]
    unsafe fn lend(handle: *mut abi::Tensor, wanted: Wanted) -> Result<Loan> {
        // SAFETY: the caller has a strong reference to `handle` throughout (fact 2).
        Loan::of(unsafe { &*handle.cast() }, wanted, Tracking::Checked)
    }

    unsafe fn lend_on_device(
        handle: *mut abi::Tensor,
        wanted: Wanted,
        is_argument: bool,
    ) -> Result<(Loan, Stream)> {
        let tracking = if is_argument { Tracking::Argument } else { Tracking::Checked };
        // SAFETY: the caller has a strong reference to `handle` throughout (fact 2).
        Loan::on_device(unsafe { &*handle.cast() }, wanted, tracking)
    }

    fn device_record(device: Device) -> abi::Device {
        device.record()
    }

    unsafe fn device_of(record: abi::Device) -> Device {
        // SAFETY: the record came from a device of ours, so its kind and index are c10's.
        unsafe { Device::of(record) }
    }

    unsafe fn define_op_with(definition: &Definition, options: &Value) -> Result<()> {
        // SAFETY: the trait asks of both what the table's entry does, as `define` needs.
        unsafe { define(definition, Some(options)) }
    }

    fn find_op(name: &str) -> Result<Overloads> {
        Overloads::find(name)
    }

    #[inline]
    unsafe fn call_op(
        op: &Overloads,
        arguments: &[Value],
        is_checked: bool,
        sink: Sink<Value>,
    ) -> Result<()> {
        // SAFETY: the trait asks what the table's `call_op` does, and that the GIL is not held.
        unsafe { op.call(arguments, is_checked, sink) }
    }

    fn num_threads() -> Result<usize> {
        num_threads()
    }

    fn fan_out(count: usize, task: &(dyn Fn(usize) + Sync)) {
        fan_out(count, task);
    }

    #[inline]
    fn detached<R: Send>(f: impl FnOnce() -> R + Send) -> R {
        #[cfg(feature = "python")]
        if gil::is_held() {
            // SAFETY: this thread holds the GIL.
            return unsafe { pyo3::Python::assume_attached() }.detach(f);
        }
        gil::detach(f)
    }

    fn resumed(f: &mut dyn FnMut()) {
        if gil::is_python_thread() { _ = gil::attach(f) } else { f() }
    }

    fn failure(error: Error) -> Failure {
        failure(error)
    }

    fn recognise(error: &mut dyn Any) -> Option<Error> {
        #[cfg(feature = "python")]
        if let Some(raised) = take_error(error) {
            return Some(Error::Python(raised));
        }
        take_error(error)
    }
}
