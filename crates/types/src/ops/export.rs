//! What Python sees of an operator beside its schema: its doc comment, and a name in its module.

use pyo3::prelude::*;

use super::interface::Interface;
use super::kernel::{Registration, register};

/// The first argument of `register!`.
#[diagnostic::on_unimplemented(
    message = "register! takes the module, or `py`, before the operators"
)]
pub trait Home<'py> {
    /// The GIL, and the module if there is one.
    fn parts(&self) -> (Python<'py>, Option<&Bound<'py, PyModule>>);
}

#[diagnostic::do_not_recommend]
impl<'py> Home<'py> for Python<'py> {
    fn parts(&self) -> (Python<'py>, Option<&Bound<'py, PyModule>>) {
        (*self, None)
    }
}

#[diagnostic::do_not_recommend]
impl<'py> Home<'py> for &Bound<'py, PyModule> {
    fn parts(&self) -> (Python<'py>, Option<&Bound<'py, PyModule>>) {
        (self.py(), Some(self))
    }
}

/// See `register!`. `init` is the crate's own.
pub fn register_in<'py, I: Interface<Error: From<PyErr>>>(
    home: &impl Home<'py>,
    all: &[Registration<I>],
    init: fn(Python<'_>) -> PyResult<()>,
) -> Result<(), I::Error> {
    let (py, module) = home.parts();
    init(py)?;
    register(all)?;
    let namespaces = py.import("torch")?.getattr("ops")?;
    for Registration { signature, .. } in all {
        let (namespace, rest) = signature.name.split_once("::").expect("#[op] has checked it");
        let (name, overload) = rest.split_once('.').unwrap_or((rest, "default"));
        let packet = namespaces.getattr(namespace)?.getattr(name)?;
        if !signature.doc.is_empty() {
            packet.setattr("__doc__", signature.doc)?;
            packet.getattr(overload)?.setattr("__doc__", signature.doc)?;
        }
        module.map(|module| module.add(name, packet)).transpose()?;
    }
    Ok(())
}
