//! What is under `rtorchptr.shm.List`.

#![expect(unsafe_code)]

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PySlice};

/// Pickles that lie end to end. Reading one writes to no page that another process has.
#[pyclass(name = "Items", module = "rtorchptr.shm._native", frozen, subclass, sequence)]
pub(super) struct Items {
    pickles: PyBuffer<u8>,
    /// Where each starts, and where the last ends.
    bounds: PyBuffer<i64>,
    loads: Py<PyAny>,
}

#[pymethods]
impl Items {
    #[new]
    fn new(py: Python<'_>, pickles: PyBuffer<u8>, bounds: PyBuffer<i64>) -> PyResult<Self> {
        Ok(Self { pickles, bounds, loads: py.import("pickle")?.getattr("loads")?.unbind() })
    }

    fn __len__(&self) -> usize {
        self.bounds.item_count().saturating_sub(1)
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, len) = (index.py(), self.__len__() as isize);
        let Ok(slice) = index.cast::<PySlice>() else {
            let index: isize = index.extract()?;
            let position = if index < 0 { index + len } else { index };
            return match (0..len).contains(&position) {
                true => self.item(py, position as usize),
                false => {
                    Err(PyIndexError::new_err(format!("index {index} is not within {len} items")))
                }
            };
        };
        let part = slice.indices(len)?;
        let items = (0..part.slicelength as isize)
            .map(|at| self.item(py, (part.start + at * part.step) as usize));
        Ok(PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    }
}

impl Items {
    fn item<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyAny>> {
        let slices = self.bounds.as_slice_ptr().zip(self.pickles.as_slice_ptr());
        let pickle = slices.and_then(|(bounds, all)| {
            // SAFETY: `self` keeps both buffers exported, so they stay where they are. `List` has
            // filled them before it made `self`, and gives nobody a way to write to them.
            let (bounds, all) = unsafe { (bounds.as_ref(), all.as_ref()) };
            all.get(bounds[position] as usize..bounds[position + 1] as usize)
        });
        let pickle =
            pickle.ok_or_else(|| PyValueError::new_err("the list's memory has been changed"))?;
        self.loads.bind(py).call1((PyBytes::new(py, pickle),))
    }
}
