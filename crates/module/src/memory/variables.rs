//! The variables of a running function.

#![expect(unsafe_code)]

use pyo3::prelude::*;
use rtorchptr::__private::find_symbol;
use rtorchptr_types::python::expected;

use super::offsets::Offsets;

type Variable<'py> = (String, Bound<'py, PyAny>);

/// The variables of a function's frame, or `None` if `f_locals` is the way to them.
///
/// Before Python 3.13 that leaves a copy in the frame, which would keep a deleted tensor alive.
#[pyfunction]
pub(crate) fn variables<'py>(frame: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Variable<'py>>>> {
    let py = frame.py();
    if Some(frame.get_type_ptr().cast()) != find_symbol(c"PyFrame_Type") {
        return Err(expected("a frame", frame.as_borrowed()));
    }
    let Some(offsets) = Offsets::of(py).filter(|_| py.version_info() < (3, 13)) else {
        return Ok(None);
    };
    let code = frame.getattr("f_code")?;
    let name = |slot: usize| code.call_method1("_varname_from_oparg", (slot,))?.extract::<String>();
    let names: Vec<_> = (0..).map_while(|slot| name(slot).ok()).collect();
    // SAFETY: the code has a variable for each of those names.
    let values = unsafe { offsets.locals(frame, names.len()) };
    Ok(Some(
        names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect(),
    ))
}
