//! `wrap`: a tensor over a source's memory, as the source describes it or as the caller says.

#![expect(unsafe_code)]

use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use rtorchptr::__private::{
    Int, Ints, Source, keep_over_source, tensor_share_version, wrap_usual_array,
};
use rtorchptr::{DType, TensorPtr};

use crate::arguments::{AnyTensor, is_handle, is_tensor, source_of};

/// A plain tensor over the memory of `obj`, which is kept alive until the tensor's storage dies.
///
/// `obj` is a buffer, a numpy array, an Arrow array, a DLPack producer, a CUDA array, a tensor, or
/// has `__array_interface__` or `__array__`. So JAX, Pillow, pandas and polars objects all work.
/// Masked elements and nulls are refused.
///
/// If `obj` is read-only, the tensor copies it before its first write; `writable=True` refuses such
/// a source instead, and gives a tensor that cannot outgrow its source. Device memory is kept longer:
/// until the work on the current stream, and on each recorded one, has finished.
///
/// The shape, strides and dtype are the source's unless given. `dtype` reinterprets the bytes,
/// `offset` skips some of them, and `shape` may have one -1.
///
/// By default it is never copied here. `copy=None` copies what a tensor cannot share: misaligned
/// elements, negative strides, the other byte order, or the columns of a table. `copy=True` always
/// copies.
///
/// >>> data = bytearray(range(8))
/// >>> rp.wrap(data, shape=(2, -1), offset=2).add_(10)
/// tensor([[12, 13, 14],
///         [15, 16, 17]], dtype=torch.uint8)
/// >>> data[2]
/// 12
#[pyfunction]
#[pyo3(
    signature = (obj, *, dtype=None, shape=None, offset=Int(0), writable=false, copy=Some(false)),
    text_signature = "(obj, *, dtype=None, shape=None, offset=0, writable=False, copy=False)"
)]
pub(super) fn wrap(
    obj: &Bound<'_, PyAny>,
    dtype: Option<DType>,
    shape: Option<Ints>,
    offset: Int,
    writable: bool,
    copy: Option<bool>,
) -> PyResult<TensorPtr> {
    let offset = offset.unsigned("offset")?;
    if writable && copy == Some(true) {
        return Err(PyValueError::new_err("writable=True and copy=True contradict each other"));
    }
    let tensor = if let (None, None, 0, None | Some(false)) = (dtype, &shape, offset, copy)
        && let Some(tensor) = wrap_usual_array(obj)
    {
        tensor?
    } else {
        wrap_other(obj, dtype, shape, offset, writable, copy)?
    };
    if writable {
        // SAFETY: the tensor is new. On the host, so is its storage.
        unsafe { keep_over_source(&tensor) }?;
    }
    Ok(tensor)
}

fn wrap_other(
    obj: &Bound<'_, PyAny>,
    dtype: Option<DType>,
    shape: Option<Ints>,
    offset: usize,
    writable: bool,
    copy: Option<bool>,
) -> PyResult<TensorPtr> {
    let mut copy = if writable { Some(false) } else { copy };
    let source = if copy == Some(false) || is_handle(obj.as_borrowed()) {
        source_of(obj)?
    } else {
        let converted = Source::of_or_converted(obj, dtype, offset)?;
        copy = copy.filter(|_| !converted.is_fresh);
        converted.source
    };
    if source.is_read_only() && writable {
        return Err(PyBufferError::new_err(format!(
            "writable=True, but this {} is read-only, so writes could not reach it",
            obj.get_type().name()?.to_str()?
        )));
    }
    let tensor = source.wrap(obj.py(), dtype, shape, offset, copy)?;
    if copy != Some(true) && is_tensor(obj.as_borrowed())? {
        // SAFETY: the tensor is new.
        unsafe { tensor_share_version(&tensor, &obj.extract::<AnyTensor>()?.0) };
    }
    Ok(tensor)
}
