//! Two kernels for a language model. Importing the module adds them to `torch.ops.llm`.

#![forbid(unsafe_code)]

mod bitmask;
mod rms_norm;

use pyo3::prelude::*;
use rtorchptr_ext::register;

#[pymodule(gil_used = true)]
fn llm_kernels(module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(register!(module, bitmask::apply, rms_norm::forward, rms_norm::backward)?)
}
