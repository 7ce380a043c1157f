//! Holding the object that really has an array's memory.
//!
//! An array keeps its base alive but takes no export on it. So a `numpy.memmap` does not stop its map
//! from being closed, nor `t.numpy()` its tensor from moving to shared memory.

use std::ops::Range;

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use super::buffer::{Export, is_exporter};
use super::{Hold, Source, ndarray};
use crate::ptr::claim::Access;
use crate::ptr::lease::Lease;
use crate::python::module::arguments::{AnyStorage, is_tensor};

/// numpy shortens chains of arrays, so a real one has a handful of links.
const MAX_LINKS: usize = 1000;

/// Follows the chain from `lender` down, and adds to `source` a hold on each link that needs one.
pub(super) fn hold(source: &mut Source, mut lender: Bound<'_, PyAny>) -> PyResult<()> {
    let py = lender.py();
    for _ in 0..MAX_LINKS {
        let next = if let Ok(array) = lender.cast::<PyUntypedArray>() {
            ndarray::base(array)
        } else if is_exporter(&lender) {
            let export = Export::new(&lender, ffi::PyBUF_STRIDES)?;
            check_within(source, export.addresses())?;
            let next = export.lender(&lender)?;
            source.holds.push(Hold::Export(export));
            next
        } else if is_tensor(lender.as_borrowed())? {
            let lease = Lease::new(&lender.extract::<AnyStorage>()?.0, Access::Read)?;
            check_within(source, lease.address..lease.address + lease.nbytes)?;
            source.data = lease.data.wrapping_add(source.data.addr().wrapping_sub(lease.address));
            source.holds.push(Hold::Lease(Box::new(lease)));
            None
        } else {
            // What `as_strided` and `sliding_window_view` put between two arrays.
            let base = lender.getattr_opt(intern!(py, "base"))?;
            source.holds.extend(base.clone().map(|base| Hold::Object(base.unbind())));
            base
        };
        match next.filter(|next| !next.is_none()) {
            Some(next) => lender = next,
            None => return Ok(()),
        }
    }
    Err(PyValueError::new_err(format!("the source is a view of a view, over {MAX_LINKS} times")))
}

fn check_within(source: &Source, lent: Range<usize>) -> PyResult<()> {
    let used = source.addresses();
    if used.is_empty() || lent.start <= used.start && used.end <= lent.end {
        return Ok(());
    }
    Err(PyBufferError::new_err(
        "the array points outside the memory of its base, which may have been resized or moved",
    ))
}
