//! `wrap`: a tensor over a source's memory, as the source describes it or as the caller says.

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use rtorchptr::__private::{Int, Ints, wrap_usual_array};
use rtorchptr::{DType, TensorPtr};

use crate::arguments::source_of;

/// A plain tensor over the memory of `obj`, which is held until the tensor's storage dies.
///
/// `obj` is a buffer, a numpy array, an Arrow array, a DLPack producer, a CUDA array or a tensor.
/// It is never copied here. If it is read-only, the tensor copies it before its first write;
/// `writable=True` refuses such a source instead. Device memory is held longer: until the work on
/// the current stream, and on each recorded one, has finished.
///
/// The shape, strides and dtype are the source's unless given. `dtype` reinterprets the bytes,
/// `offset` skips some of them, and `shape` may have one -1.
///
/// >>> data = bytearray(range(8))
/// >>> rp.wrap(data, shape=(2, -1), offset=2).add_(10)
/// tensor([[12, 13, 14],
///         [15, 16, 17]], dtype=torch.uint8)
/// >>> data[2]
/// 12
#[pyfunction]
#[pyo3(
    signature = (obj, *, dtype=None, shape=None, offset=Int(0), writable=false),
    text_signature = "(obj, *, dtype=None, shape=None, offset=0, writable=False)"
)]
pub(super) fn wrap(
    obj: &Bound<'_, PyAny>,
    dtype: Option<DType>,
    shape: Option<Ints>,
    offset: Int,
    writable: bool,
) -> PyResult<TensorPtr> {
    let offset = offset.unsigned("offset")?;
    if let (None, None, 0) = (dtype, &shape, offset)
        && let Some(tensor) = wrap_usual_array(obj)
    {
        return Ok(tensor?);
    }
    let source = source_of(obj)?;
    if source.is_read_only() && writable {
        return Err(PyBufferError::new_err(format!(
            "writable=True, but this {} is read-only, so writes could not reach it",
            obj.get_type().name()?.to_str()?
        )));
    }
    source.wrap(obj.py(), dtype, shape, offset)
}
