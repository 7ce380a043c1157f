//! `rtorchptr.cuda._native`.

#[pyo3::pymodule(name = "_native", module = "rtorchptr.cuda", submodule, gil_used = true)]
pub(super) mod native {}
