//! Waiting for an arena without the GIL, and with an ear for Ctrl-C.

use std::io::{self, Write};
use std::time::Duration;

use rtorchptr_arena::{Interruption, Wait, WaitHooks};

use crate::runtime::gil;

#[derive(Debug)]
struct Interpreter;

impl WaitHooks for Interpreter {
    fn block(&self, work: &mut dyn FnMut()) {
        gil::detach(work);
    }

    fn check_interrupts(&self) -> Result<(), Interruption> {
        Ok(gil::check_signals()?)
    }

    fn warn(&self, warning: &str) -> Result<(), Interruption> {
        Ok(warn(warning)?)
    }
}

/// A `RuntimeWarning` if Python has called us, and otherwise a line on the standard error.
#[cold]
fn warn(warning: &str) -> crate::Result<()> {
    #[cfg(feature = "python")]
    if gil::is_held() {
        let raised = pyo3::Python::try_attach(|py| {
            let class = py.get_type::<pyo3::exceptions::PyRuntimeWarning>();
            // The first level is the package's own method.
            let warning = std::ffi::CString::new(warning)?;
            rtorchptr_runtime::park_if_ended(|| pyo3::PyErr::warn(py, &class, &warning, 2))
        });
        return raised.unwrap_or(Ok(())).map_err(crate::Error::Python);
    }
    writeln!(io::stderr(), "rtorchptr: {warning}").ok();
    Ok(())
}

/// A wait that lets go of the GIL, and answers Ctrl-C.
pub fn up_to(timeout: Option<Duration>) -> Wait {
    Wait::from(timeout).with_hooks(&Interpreter)
}
