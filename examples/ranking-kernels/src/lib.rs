//! Two kernels that pick the best of many. Importing the module adds them to `torch.ops.ranking`.

#![forbid(unsafe_code)]

mod late_interaction;
mod nms;

use pyo3::prelude::*;
use rtorchptr_ext::register;

#[pymodule(gil_used = true)]
fn ranking_kernels(module: &Bound<'_, PyModule>) -> PyResult<()> {
    Ok(register!(module, nms::nms, late_interaction::max_sim, late_interaction::search)?)
}
