//! `wrap`: a tensor over a source's memory, as the source describes it or as the caller says.

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use rtorchptr::__private::{Int, Ints, Source, wrap_usual_array};
use rtorchptr::{DType, TensorPtr};

use crate::arguments::source_of;

/// A plain tensor over the memory of `obj`, which is held until the tensor's storage dies.
///
/// `obj` is a buffer, a numpy array, an Arrow array, a DLPack producer, a CUDA array or a tensor.
/// If it is read-only, the tensor copies it before its first write;
/// `writable=True` refuses such a source instead. Device memory is held longer: until the work on
/// the current stream, and on each recorded one, has finished.
///
/// The shape, strides and dtype are the source's unless given. `dtype` reinterprets the bytes,
/// `offset` skips some of them, and `shape` may have one -1.
///
/// By default it is never copied here. `copy=None` copies what a tensor cannot share: misaligned
/// elements, negative strides, or foreign byte order. `copy=True` always copies.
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
    if let (None, None, 0, None | Some(false)) = (dtype, &shape, offset, copy)
        && let Some(tensor) = wrap_usual_array(obj)
    {
        return Ok(tensor?);
    }
    let mut copy = if writable { Some(false) } else { copy };
    let source = match source_of(obj) {
        Err(error) if copy != Some(false) => {
            copy = None;
            Source::of(&in_native_order(obj, dtype, offset, error)?)?
        }
        source => source?,
    };
    if source.is_read_only() && writable {
        return Err(PyBufferError::new_err(format!(
            "writable=True, but this {} is read-only, so writes could not reach it",
            obj.get_type().name()?.to_str()?
        )));
    }
    source.wrap(obj.py(), dtype, shape, offset, copy)
}

/// A copy of an array or a buffer of foreign byte order. For anything else it is the `refusal`,
/// as it is if the items are to be cut up: they would then have no one right value.
fn in_native_order<'py>(
    obj: &Bound<'py, PyAny>,
    dtype: Option<DType>,
    offset: usize,
    refusal: PyErr,
) -> PyResult<Bound<'py, PyAny>> {
    let py = obj.py();
    let array = match obj.cast::<PyUntypedArray>() {
        Ok(_) => Ok(obj.clone()),
        Err(_) => PyMemoryView::from(obj)
            .and_then(|it| py.import("numpy")?.call_method1("asarray", (it,))),
    };
    let Some(array) = array.ok().filter(|_| refusal.is_instance_of::<PyValueError>(py)) else {
        return Err(refusal);
    };
    let size: usize = array.getattr("itemsize")?.extract()?;
    let is_cut_up = dtype.is_some_and(|it| it.size() != size) || !offset.is_multiple_of(size);
    match array.getattr("dtype")? {
        dtype if is_cut_up || dtype.getattr("isnative")?.is_truthy()? => Err(refusal),
        dtype => array.call_method1("astype", (dtype.call_method1("newbyteorder", ("=",))?, "C")),
    }
}
