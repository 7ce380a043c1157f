//! The shared part of the harness, as an extension that links no libtorch.

// What `#[op]` calls it.
extern crate rtorchptr as rtorchptr_ext;

#[path = "../../harness/src/common/mod.rs"]
mod common;

/// This crate has no storages.
fn storage_of(tensor: &rtorchptr::TensorPtr) -> Option<rtorchptr::TensorPtr> {
    Some(tensor.clone())
}

#[pyo3::pymodule(gil_used = true)]
fn ext_harness(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
    common::add_to(module)
}
