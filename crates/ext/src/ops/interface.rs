//! The package, as the operators' shared logic sees it.

#![expect(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use pyo3::prelude::*;
use rtorchptr_types::abi::{self as records, Definition, Request, Sink, Subject, Value, cause};
use rtorchptr_types::guard::Wanted;
use rtorchptr_types::ops::{Failure, Interface, take_error};

use crate::cuda::Stream;
use crate::guards::Loan;
use crate::{Device, Error, Result, TensorPtr, table};

/// See [`Interface`].
#[derive(Debug)]
pub enum Package {}

/// # Invariants
/// It owns what `find_op` gave.
#[derive(Debug)]
pub struct Overloads(NonNull<records::Overloads>);

// SAFETY: the table takes it on any thread.
unsafe impl Send for Overloads {}
// SAFETY: as for `Send`.
unsafe impl Sync for Overloads {}

impl Drop for Overloads {
    fn drop(&mut self) {
        // SAFETY: the table gave us this operator, and this is its last use.
        unsafe { (table::found().release_op)(self.0.as_ptr()) }
    }
}

// SAFETY: each calls that entry.
unsafe impl Interface for Package {
    type Tensor = TensorPtr;
    type Device = Device;
    type Stream = Stream;
    type Loan = Loan;
    type Error = Error;
    type Overloads = Overloads;

    #[inline]
    fn handle(tensor: &TensorPtr) -> *mut records::Tensor {
        tensor.0.as_ptr()
    }

    #[inline]
    unsafe fn take_over(handle: *mut records::Tensor) -> TensorPtr {
        // SAFETY: the caller hands over a strong reference, which is never null.
        TensorPtr(unsafe { NonNull::new_unchecked(handle) })
    }

    #[inline]
    unsafe fn lend(handle: *mut records::Tensor, wanted: Wanted) -> Result<Loan> {
        let (subject, request) =
            (Subject { handle, object: null_mut() }, Request::new(wanted, true));
        // SAFETY: `lend` is an entry that lends, and the caller has a reference to the tensor (fact 8).
        unsafe { Loan::new(|out| (table::found().lend)(subject, request, out)) }
    }

    unsafe fn lend_on_device(
        handle: *mut records::Tensor,
        wanted: Wanted,
        is_argument: bool,
    ) -> Result<(Loan, Stream)> {
        let (lend, request) = (table::found().lend_on_device, Request::new(wanted, true));
        let mut stream = std::mem::MaybeUninit::uninit();
        // SAFETY: this is an entry that lends, and the caller has a reference to the tensor (fact 8).
        // It has written the stream if it succeeds.
        unsafe {
            let loan =
                Loan::new(|out| lend(handle, request, is_argument, stream.as_mut_ptr(), out))?;
            Ok((loan, Stream(stream.assume_init())))
        }
    }

    fn device_record(device: Device) -> records::Device {
        device.0
    }

    unsafe fn device_of(record: records::Device) -> Device {
        Device(record)
    }

    unsafe fn define_op_with(definition: &Definition, options: &Value) -> Result<()> {
        // SAFETY: the trait asks of both just what the table's entry does.
        unsafe { table::outcome((table::get()?.define_op_with)(definition, options)) }
    }

    fn find_op(name: &str) -> Result<Overloads> {
        let find = table::get()?.find_op;
        // SAFETY: the pointer and the length are those of a string, and a result is not null.
        Ok(Overloads(unsafe {
            NonNull::new_unchecked(table::give(|out| find(name.as_ptr(), name.len(), out))?)
        }))
    }

    #[inline]
    unsafe fn call_op(
        op: &Overloads,
        arguments: &[Value],
        is_checked: bool,
        sink: Sink<Value>,
    ) -> Result<()> {
        let call = table::found().call_op;
        // SAFETY: the trait asks of the values and the sink just what the table's `call_op` does.
        unsafe {
            table::outcome(call(
                op.0.as_ptr(),
                arguments.as_ptr(),
                arguments.len(),
                is_checked,
                sink,
            ))
        }
    }

    fn num_threads() -> Result<usize> {
        let ask = table::get()?.num_threads;
        // SAFETY: it takes only its result.
        unsafe { table::give(|out| ask(out)) }
    }

    fn fan_out(count: usize, task: &(dyn Fn(usize) + Sync)) {
        /// # Safety
        /// `task` is the address of the argument of that name.
        unsafe extern "C" fn call(task: *mut c_void, index: usize) {
            // SAFETY: the caller's promise. It is `Sync`, and outlives the entry's call.
            (unsafe { *task.cast::<&(dyn Fn(usize) + Sync)>() })(index);
        }
        // SAFETY: the context is what `call` takes it for, and the trait says that it does not unwind.
        unsafe { (table::found().fan_out)(count, call, (&raw const task).cast_mut().cast()) }
    }

    #[inline]
    fn detached<R: Send>(f: impl FnOnce() -> R + Send) -> R {
        // SAFETY: it may be asked at any time, and says that this thread is attached.
        unsafe {
            if (table::found().holds_gil)() { Python::assume_attached().detach(f) } else { f() }
        }
    }

    fn resumed(f: &mut dyn FnMut()) {
        // SAFETY: it may be asked at any time.
        let state = unsafe { pyo3::ffi::PyGILState_GetThisThreadState() };
        if state.is_null() { f() } else { _ = table::attach(|_| f()) }
    }

    fn failure(error: Error) -> Failure {
        let cause = match error {
            Error::Python(raised) => {
                return rtorchptr_types::python::failure(raised, |describe| {
                    _ = table::attach(describe)
                });
            }
            Error::Raised { class, message } => return Failure::raised(class, message),
            Error::Borrowed => cause::BORROWED,
            Error::WrongDType { .. } | Error::WrongKind(_) => cause::WRONG_KIND,
            Error::Invalid(_) => cause::INVALID,
            Error::OutOfMemory { .. } => cause::OUT_OF_MEMORY,
            Error::Unsupported(_) => cause::UNSUPPORTED,
            _ => cause::OTHER,
        };
        Failure::new(cause, error.to_string())
    }

    fn recognise(error: &mut dyn Any) -> Option<Error> {
        take_error::<PyErr>(error).map(Error::Python).or_else(|| take_error(error))
    }
}
