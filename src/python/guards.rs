//! Guards as arguments.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use rtorchptr_types::guard::Wanted;
use rtorchptr_types::python::{LendObject, class_name, name};

use super::TensorRef;
use super::source::{Source, lend_usual_array};
use super::torch::is_tensor;
use crate::Error;
use crate::access::loan::Loan;
use crate::access::tracking::Tracking;

// SAFETY: a tensor's loan and a source's each check `wanted` and borrow for its access (fact 7).
unsafe impl LendObject for Loan {
    #[inline(always)]
    fn lend(object: Borrowed<'_, '_, PyAny>, wanted: Wanted) -> PyResult<Self> {
        lend_object(object, wanted, true)
    }
}

/// Borrows the elements of a tensor, or of anything else that `rtorchptr.wrap` takes.
#[inline(always)]
pub fn lend_object(
    object: Borrowed<'_, '_, PyAny>,
    wanted: Wanted,
    is_tracked: bool,
) -> PyResult<Loan> {
    let tracking = if is_tracked { Tracking::Argument } else { Tracking::Skipped };
    if let Some(tensor) = TensorRef::if_usual(object)
        && let Some(loan) = tensor.fast_loan(None, wanted, tracking)
    {
        return Ok(loan);
    }
    lend_other(object, wanted, tracking)
}

#[inline(never)]
fn lend_other(
    object: Borrowed<'_, '_, PyAny>,
    wanted: Wanted,
    tracking: Tracking,
) -> PyResult<Loan> {
    if let Some(loan) = lend_usual_array(&object, wanted) {
        Ok(loan)
    } else if is_tensor(object)? {
        Ok(object.extract::<TensorRef<'_>>()?.loan(wanted, tracking)?)
    } else if is_handle(object)? {
        let tensor = object.call_method0(name!(object.py(), "tensor"))?;
        Ok(tensor.extract::<TensorRef<'_>>()?.loan(wanted, tracking)?)
    } else {
        let kinds = "a tensor, an array or a buffer";
        let lend = |_: Python<'_>| Source::of_any(&object, kinds)?.into_loan(&object, wanted);
        // Behind the C table our PyO3 has not been told of the GIL, and would keep what is dropped.
        Python::try_attach(lend).ok_or(Error::NoInterpreter)?
    }
}

/// Whether it is one of the package's handles to a tensor, whose classes are in another library.
fn is_handle(object: Borrowed<'_, '_, PyAny>) -> PyResult<bool> {
    if Source::is_common(&object) {
        return Ok(false);
    }
    let name = class_name(&object)?;
    Ok(name == "rtorchptr.TensorPtr" || name == "rtorchptr.MaybeOwned")
}
