//! Putting one Python object in another's place for a while. `_patches.py` says which and why.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rtorchptr::__private::call_python;

/// Has `new` stand as an item of a dictionary, or else as an attribute, for as long as this lives.
///
/// What was there is then put back, unless somebody has replaced `new` in turn. Neither step runs
/// Python code, so no other thread and no Ctrl-C can come in the middle.
#[pyclass(name = "Swap", module = "rtorchptr._native", frozen)]
pub(super) struct PySwap {
    place: Py<PyAny>,
    key: Py<PyAny>,
    new: Py<PyAny>,
    /// `None` for an attribute that was inherited.
    old: Option<Py<PyAny>>,
}

fn get<'py>(place: &Bound<'py, PyAny>, key: &Py<PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let items =
        if place.is_instance_of::<PyDict>() { place } else { &place.getattr("__dict__")? };
    items.contains(key)?.then(|| items.get_item(key)).transpose()
}

fn set(place: &Bound<'_, PyAny>, key: &Py<PyAny>, value: Option<&Py<PyAny>>) -> PyResult<()> {
    let name = || key.bind(place.py()).str();
    match (place.is_instance_of::<PyDict>(), value) {
        (true, Some(value)) => place.set_item(key, value),
        (true, None) => place.del_item(key),
        (false, Some(value)) => place.setattr(name()?, value),
        (false, None) => place.delattr(name()?),
    }
}

#[pymethods]
impl PySwap {
    #[new]
    fn new(place: Bound<'_, PyAny>, key: Py<PyAny>, new: Py<PyAny>) -> PyResult<Self> {
        let old = get(&place, &key)?.map(Bound::unbind);
        set(&place, &key, Some(&new))?;
        Ok(Self { place: place.unbind(), key, new, old })
    }
}

impl Drop for PySwap {
    fn drop(&mut self) {
        let undo = |py: Python<'_>| {
            let place = self.place.bind(py);
            let is_ours = get(place, &self.key)?.is_some_and(|current| current.is(&self.new));
            if is_ours { set(place, &self.key, self.old.as_ref()) } else { Ok(()) }
        };
        // If it fails, `new` stays and only passes calls on.
        call_python(|| Ok(Python::try_attach(undo))).ok();
    }
}
