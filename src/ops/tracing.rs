//! Running `tracing.py` and `inductor.py`, which tell torch's compiler and `vmap` about our operators.

use std::ffi::CString;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rtorchptr_types::Access;

use crate::access::keep_alive::KeepAlive;
use crate::runtime::{gil, table};
use crate::{Error, Result, TensorImpl};

const INDUCTOR: &str = "_rtorchptr_inductor";
const TRACING: &str = "_rtorchptr_tracing";
/// Each may import those before it. Every copy of the crate uses the first one's.
const MODULES: [(&str, &str); 2] =
    [(INDUCTOR, include_str!("inductor.py")), (TRACING, include_str!("tracing.py"))];

/// Calls `f` with the GIL, unless this process has not imported torch.
fn with_module<R>(
    name: &str,
    f: impl FnOnce(Bound<'_, PyAny>) -> PyResult<R>,
) -> Result<Option<R>> {
    let run = |py: Python<'_>| {
        let modules = py.import("sys")?.getattr("modules")?.cast_into::<PyDict>()?;
        if !modules.contains("torch")? {
            return Ok(None);
        }
        for (name, code) in MODULES {
            if !modules.contains(name)? {
                let file = CString::new(format!("<{name}>"))?;
                PyModule::from_code(py, &CString::new(code)?, &file, &CString::new(name)?)?;
            }
        }
        f(modules.as_any().get_item(name)?).map(Some)
    };
    gil::call_python(|| Ok(Python::try_attach(run).ok_or(Error::NoInterpreter)??))
}

/// Adds the rules for a new operator, if Python has called us.
pub(super) fn register(schema: &str, kernel: usize) -> Result<()> {
    if gil::is_held() {
        with_module(TRACING, |module| module.call_method1("register", (schema, kernel)).map(drop))?;
    }
    Ok(())
}

/// For an argument whose storage has gained a user in a kernel. See `protect` in `inductor.py`.
pub(super) fn protect(argument: &TensorImpl) -> bool {
    let ask = || -> Result<Option<bool>> {
        let storage = argument.storage()?;
        let KeepAlive { address, nbytes, .. } = KeepAlive::new(&storage, Access::Read)?;
        let guard = table::lock().guard_within(address..address + nbytes);
        let Some(access) = guard.filter(|_| gil::is_python_thread()) else { return Ok(None) };
        let arguments = (storage.address(), access == Access::Write);
        with_module(INDUCTOR, |module| module.call_method1("protect", arguments)?.extract())
    };
    match ask() {
        Ok(answer) => answer.unwrap_or(true),
        // It could not be moved.
        Err(Error::Python(raised)) => {
            gil::attach(|| Python::try_attach(|_| drop(raised))).is_none()
        }
        // No guard can be over it.
        Err(_) => true,
    }
}
