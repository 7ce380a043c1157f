//! Waiting for an arena without the GIL, and with an ear for Ctrl-C.

use std::time::Duration;

use rtorchptr_arena::{Host, Interruption, Wait};

use crate::runtime::gil;

#[derive(Debug)]
struct Interpreter;

impl Host for Interpreter {
    fn block(&self, work: &mut dyn FnMut()) {
        gil::detach(work);
    }

    fn check_interrupts(&self) -> Result<(), Interruption> {
        #[cfg(feature = "python")]
        if gil::is_held() {
            let raised = pyo3::Python::try_attach(|py| py.check_signals());
            raised.transpose().map_err(crate::Error::Python)?;
        }
        Ok(())
    }
}

pub(super) fn up_to(timeout: Option<Duration>) -> Wait {
    Wait::from(timeout).hosted_by(&Interpreter)
}
