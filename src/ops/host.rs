//! The engine, as the operators' shared logic sees it.

use std::any::Any;

use rtorchptr_types::guard::Wanted;
use rtorchptr_types::ops::{Failure, Host};
use rtorchptr_types::table::{self, Definition, Sink, Value};

use super::call::{Overloads, num_threads};
use super::define::define;
use super::failure::failure;
use crate::access::loan::Loan;
use crate::access::tracking::Tracking;
use crate::ffi::twins::Twin;
use crate::runtime::gil;
use crate::{Device, Error, Result, TensorImpl, TensorPtr};

/// See [`Host`].
#[derive(Debug)]
pub enum Engine {}

// SAFETY: the table's entries are these same functions.
unsafe impl Host for Engine {
    type Tensor = TensorPtr;
    type Device = Device;
    type Loan = Loan;
    type Error = Error;
    type Overloads = Overloads;

    #[inline]
    fn handle(tensor: &TensorPtr) -> *mut table::Tensor {
        std::ptr::from_ref::<TensorImpl>(tensor).cast_mut().cast()
    }

    #[inline]
    unsafe fn take_over(handle: *mut table::Tensor) -> TensorPtr {
        // SAFETY: the caller's promise, and a handle is neither null nor undefined.
        unsafe { TensorPtr::from_raw(handle.cast()).unwrap_unchecked() }
    }

    #[inline]
    unsafe fn lend(handle: *mut table::Tensor, wanted: Wanted) -> Result<Loan> {
        // SAFETY: the caller's promise.
        Loan::of(unsafe { &*handle.cast() }, wanted, Tracking::Checked)
    }

    fn device_record(device: Device) -> table::Device {
        device.record()
    }

    unsafe fn device_of(record: table::Device) -> Device {
        // SAFETY: the caller's promise.
        unsafe { Device::of(record) }
    }

    unsafe fn define_op(definition: &Definition) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { define(definition) }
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
        // SAFETY: the caller's promise.
        unsafe { op.call(arguments, is_checked, sink) }
    }

    fn num_threads() -> Result<usize> {
        num_threads()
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
        if let Some(raised) = error.downcast_mut::<Option<pyo3::PyErr>>() {
            return raised.take().map(Error::Python);
        }
        error.downcast_mut::<Option<Error>>()?.take()
    }
}
