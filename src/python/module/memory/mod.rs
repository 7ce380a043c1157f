//! `rtorchptr.memory._native`.

#[pyo3::pymodule(name = "_native", module = "rtorchptr.memory", submodule, gil_used = true)]
pub(super) mod native {}
