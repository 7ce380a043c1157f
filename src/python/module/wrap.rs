//! `wrap`: a tensor over a source's memory, as the source describes it or as the caller says.

use std::ffi::CString;

use pyo3::exceptions::{PyBufferError, PyRuntimeWarning, PyValueError};
use pyo3::prelude::*;

use super::arguments::{Int, Ints};
use super::source::Source;
use crate::ptr::cow;
use crate::{DType, Dims, Geometry, TensorPtr};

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
    let source = Source::of(obj)?;
    if source.read_only && writable {
        return Err(PyBufferError::new_err(format!(
            "writable=True, but this {} is read-only, so writes could not reach it",
            obj.get_type().name()?
        )));
    }
    let dtype = dtype.map_or_else(|| source.dtype(), Ok)?;
    let geometry = if shape.is_none() && offset == 0 && dtype.size() == source.itemsize {
        source.geometry(dtype)?
    } else {
        reinterpret(&source, dtype, shape, offset)?
    };
    if source.read_only && source.is_on_host() {
        warn_if_unguarded(obj.py())?;
    }
    Ok(source.into_tensor(offset, geometry)?)
}

/// Lays a new geometry over the source's bytes from `offset` on.
fn reinterpret(
    source: &Source,
    dtype: DType,
    shape: Option<Ints>,
    offset: usize,
) -> PyResult<Geometry> {
    let (total, size) = (source.contiguous_len()?, dtype.size());
    let Some(available) = total.checked_sub(offset) else {
        return Err(PyValueError::new_err(format!(
            "offset {offset} is past the end of {total} bytes"
        )));
    };
    let shape = match (shape, source.shape.split_last()) {
        (Some(shape), _) => infer(&shape, dtype, available)?,
        // As numpy's `view` does, let the last dimension take up the change in size.
        (None, Some((&last, outer))) if offset == 0 => {
            let row = whole_elements(last.saturating_mul(source.itemsize), dtype)?;
            outer.iter().copied().chain([row]).collect()
        }
        (None, _) => Dims::from(&[whole_elements(available, dtype)?][..]),
    };
    let geometry = Geometry::contiguous(dtype, &shape)?;
    let address = source.data.addr() + offset;
    if geometry.numel() > 0 && !address.is_multiple_of(size) && !offset.is_multiple_of(size) {
        return Err(PyValueError::new_err(format!(
            "offset {offset} is not aligned for {dtype}, which needs a multiple of {size}. Copy the \
             bytes first: bytes(data[{offset}:])"
        )));
    }
    geometry.check_fits(address, available)?;
    Ok(geometry)
}

fn whole_elements(nbytes: usize, dtype: DType) -> PyResult<usize> {
    let size = dtype.size();
    nbytes.is_multiple_of(size).then_some(nbytes / size).ok_or_else(|| {
        PyValueError::new_err(format!(
            "{nbytes} bytes are not a whole number of {dtype}, at {size} bytes each. Give a shape to \
             use a part of them"
        ))
    })
}

/// Replaces a -1 in `shape` with what fills `available` bytes.
fn infer(shape: &Ints, dtype: DType, available: usize) -> PyResult<Dims> {
    let Some(free) = shape.0.iter().position(|&size| size == -1) else {
        return shape.unsigned("a size");
    };
    let mut known = Ints(shape.0.clone());
    known.0[free] = 1;
    let mut dims = known.unsigned("a size, other than one -1,")?;
    let step = Geometry::contiguous(dtype, &dims)?.byte_range().end;
    if step == 0 || !available.is_multiple_of(step) {
        return Err(PyValueError::new_err(format!(
            "shape {:?} does not fit {available} bytes of {dtype}",
            shape.0
        )));
    }
    dims.0[free] = available / step;
    Ok(dims)
}

/// Gives, once and as a Python warning, the limit of an old torch on read-only memory.
pub(super) fn warn_if_unguarded(py: Python<'_>) -> PyResult<()> {
    cow::take_warning().map_or(Ok(()), |warning| {
        PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &CString::new(warning)?, 1)
    })
}
