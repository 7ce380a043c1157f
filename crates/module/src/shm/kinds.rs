//! Questions about tensors and storages that decide how they travel.

use pyo3::prelude::*;
use rtorchptr::__private::{self as private, bytes_in_arena, dense_parts, is_exactly_a_tensor};
use rtorchptr::{StoragePtr, TensorPtr};
use rtorchptr_types::python::name;

/// The tensor, if a dtype, a shape, strides and bytes in host memory say all that there is to say
/// of it. It is not one that torch could share as it is.
pub(super) fn plain(object: &Bound<'_, PyAny>) -> PyResult<Option<TensorPtr>> {
    if !is_exactly_a_tensor(object.as_borrowed())
        || object.getattr(name!(object.py(), "__dict__"))?.is_truthy()?
    {
        return Ok(None);
    }
    let tensor: TensorPtr = object.extract()?;
    let is_plain = private::is_plain(&tensor)
        || dense_parts(&tensor).is_ok_and(|(storage, _)| storage.device().is_cpu())
            && !tensor.names().is_ok_and(|names| names.iter().any(Option::is_some));
    let is_left = || tensor.storage().is_ok_and(|it| private::is_in_torchs_shared_memory(&it));
    Ok((is_plain && !is_left()).then_some(tensor))
}

/// Whether it is a `torch.Tensor` that travels whole as its geometry and its bytes.
#[pyfunction]
pub(super) fn is_plain(obj: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(plain(obj)?.is_some())
}

/// Whether its bytes are in an arena, and may be written.
#[pyfunction]
pub(super) fn is_in_arena(storage: StoragePtr) -> bool {
    bytes_in_arena(&storage).is_some()
}

/// Whether torch can share it as it is.
#[pyfunction]
pub(super) fn is_in_torchs_shared_memory(storage: StoragePtr) -> bool {
    private::is_in_torchs_shared_memory(&storage)
}

/// Raises if it is in the middle of an autograd graph.
#[pyfunction]
pub(super) fn check_is_leaf(tensor: TensorPtr) -> PyResult<()> {
    Ok(private::check_is_leaf(&tensor)?)
}
