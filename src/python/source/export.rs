//! An export of the buffer protocol.

#![expect(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;
use std::slice;

use numpy::npyffi::{self, NpyTypes};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use rtorchptr_types::python::name;

use super::items::{Strides, addresses, row_major};
use crate::Dims;
use crate::python::torch::has_numpy;

/// While this lives, the exporter may not close, resize or free its memory. Boxed because exporters
/// point into the struct. It is made and dropped with the GIL held.
pub(super) struct Export(pub(super) Box<ffi::Py_buffer>);

// SAFETY: the GIL guards it, on whichever thread.
unsafe impl Send for Export {}

impl Export {
    pub(super) fn new(object: &Bound<'_, PyAny>, flags: std::ffi::c_int) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: we are attached, and `view` is there to be filled.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *view, flags) } {
            0 => Ok(Self(view)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    pub(super) fn dims(&self) -> (Dims, Strides) {
        let (view, itemsize) = (&*self.0, self.0.itemsize as usize);
        let read = |values: *mut isize| match view.ndim {
            0 => Some(&[][..]),
            _ if values.is_null() => None,
            // SAFETY: there are `ndim` of them.
            ndim => Some(unsafe { slice::from_raw_parts(values, ndim as usize) }),
        };
        let flat = [view.len / view.itemsize.max(1)];
        let shape = Dims::from(bytemuck::must_cast_slice(read(view.shape).unwrap_or(&flat)));
        // ctypes gives no strides, even when asked.
        let strides =
            read(view.strides).map_or_else(|| row_major(&shape, itemsize), Strides::from_slice);
        (shape, strides)
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let (shape, strides) = self.dims();
        addresses(self.0.buf.addr(), shape.iter().copied().zip(strides), self.0.itemsize as usize)
    }

    /// The object that `exporter` has this memory from, if it says.
    pub(super) fn base<'py>(
        &self,
        exporter: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = exporter.py();
        // SAFETY: we are attached, and the export holds its object, if it has one.
        let (void, owner) = unsafe {
            let void = || npyffi::get_type_object(py, NpyTypes::PyVoidArrType_Type);
            (has_numpy(py) && ffi::PyObject_TypeCheck(exporter.as_ptr(), void()) != 0, self.0.obj)
        };
        if exporter.is_instance_of::<PyMemoryView>() {
            exporter.getattr(name!(py, "obj")).map(Some)
        } else if void {
            // One record of a structured array.
            exporter.getattr(name!(py, "base")).map(Some)
        } else {
            // SAFETY: as above. A `PickleBuffer` passes the request on.
            Ok((owner != exporter.as_ptr())
                .then(|| unsafe { Bound::from_borrowed_ptr_or_opt(py, owner) })
                .flatten())
        }
    }

    pub(super) fn format(&self) -> &CStr {
        // SAFETY: where it is not null, it is a C string that lasts as long as the export.
        if self.0.format.is_null() { c"B" } else { unsafe { CStr::from_ptr(self.0.format) } }
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: we hold the GIL, and the view was filled by `PyObject_GetBuffer`.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.0) }
    }
}

pub(super) fn is_exporter(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: we are attached.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}
