//! `rtorchptr.shm._native`.

#[pyo3::pymodule(name = "_native", module = "rtorchptr.shm", submodule, gil_used = true)]
pub(super) mod native {}
