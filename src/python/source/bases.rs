//! Following an array down to the object that really has its memory.
//!
//! An array keeps its base alive but takes no export on it. So a `numpy.memmap` does not stop its map
//! from being closed, nor `t.numpy()` its tensor from moving to shared memory.
//!
//! Nor can an array's own flag be trusted. Inside `torch.compile` a view is made through a tensor, and
//! comes out writable whatever it is over.

#![expect(unsafe_code)]

use std::ops::Range;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PyArrayObject_fields};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use rtorchptr_types::python::name;

use super::description::{Owner, Reference, Source};
use super::export::{Export, is_exporter};
use crate::TensorPtr;
use crate::access::keep_alive::KeepAlive;
use crate::python::torch::{has_numpy, is_tensor};
use rtorchptr_types::Access;

/// numpy shortens chains of arrays, so a real one has a handful of links.
const MAX_LINKS: usize = 1000;

/// Follows the chain from `link` down, and adds to `source` an owner for each link that needs one.
/// It becomes read-only if the memory under it is.
pub(super) fn keep(source: &mut Source, mut link: Bound<'_, PyAny>) -> PyResult<()> {
    let py = link.py();
    for _ in 0..MAX_LINKS {
        let next = if let Some(array) = as_array(&link) {
            base_of(array)
        } else if is_exporter(&link) {
            let export = Export::new(&link, ffi::PyBUF_STRIDES)?;
            check_within(source, export.addresses())?;
            source.read_only |= export.0.readonly != 0;
            let next = export.base(&link)?;
            source.owners.push(Owner::Export(export));
            next
        } else if is_tensor(link.as_borrowed())? {
            let keep_alive =
                KeepAlive::new(&*link.extract::<TensorPtr>()?.storage()?, Access::Read)?;
            check_within(source, keep_alive.address..keep_alive.address + keep_alive.nbytes)?;
            source.data =
                keep_alive.data.wrapping_add(source.data.addr().wrapping_sub(keep_alive.address));
            let array = array_behind(py, &keep_alive);
            source.read_only |=
                keep_alive.read_only || array.as_ref().is_some_and(is_flagged_read_only);
            source.owners.push(Owner::KeepAlive(Box::new(keep_alive)));
            array.map(Bound::into_any)
        } else {
            // What `as_strided` and `sliding_window_view` put between two arrays.
            let base = link.getattr_opt(name!(py, "base"))?;
            source.owners.extend(base.as_ref().map(Reference::to).map(Owner::Object));
            base
        };
        match next.filter(|next| !next.is_none()) {
            Some(next) => link = next,
            None => return Ok(()),
        }
    }
    Err(PyValueError::new_err(format!("the source is a view of a view, over {MAX_LINKS} times")))
}

/// The array that `torch.from_numpy` made these bytes over, if it did.
pub(super) fn array_behind<'py>(
    py: Python<'py>,
    bytes: &KeepAlive,
) -> Option<Bound<'py, PyUntypedArray>> {
    // SAFETY: it is null, or an array that the keep-alive holds.
    let array = unsafe { Bound::from_borrowed_ptr_or_opt(py, bytes.numpy_array().cast()) };
    as_array(&array?).cloned()
}

pub(super) fn is_flagged_read_only(array: &Bound<'_, PyUntypedArray>) -> bool {
    fields(array).flags & NPY_ARRAY_WRITEABLE == 0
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

#[inline]
pub(super) fn as_array<'a, 'py>(
    object: &'a Bound<'py, PyAny>,
) -> Option<&'a Bound<'py, PyUntypedArray>> {
    has_numpy(object.py()).then(|| object.cast().ok())?
}

pub(super) fn fields<'a>(array: &'a Bound<'_, PyUntypedArray>) -> &'a PyArrayObject_fields {
    // SAFETY: it is a live array, and callers copy what they need before any Python code runs.
    unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

pub(super) fn base_of<'py>(array: &Bound<'py, PyUntypedArray>) -> Option<Bound<'py, PyAny>> {
    // SAFETY: it is null, or an object that the array holds.
    unsafe { Bound::from_borrowed_ptr_or_opt(array.py(), fields(array).base) }
}
