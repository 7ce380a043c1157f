//! A tensor over a source's memory, as the source describes it or as the caller says.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr_types::python::name;

use super::description::Source;
use crate::python::integers::Ints;
use crate::python::torch::warn_of_copy_on_write;
use crate::{DType, Dims, Geometry, TensorPtr};

impl Source {
    /// What `rtorchptr.wrap` gives.
    #[inline]
    pub fn wrap(
        self,
        py: Python<'_>,
        dtype: Option<DType>,
        shape: Option<Ints>,
        offset: usize,
        copy: Option<bool>,
    ) -> PyResult<TensorPtr> {
        let dtype = dtype.map_or_else(|| self.dtype(), Ok)?;
        let is_as_it_is = shape.is_none() && offset == 0 && dtype.size() == self.itemsize;
        if copy == Some(true) && self.stream.is_some() {
            let shared = self.wrap(py, Some(dtype), shape, offset, Some(false))?;
            return shared.into_pyobject(py)?.call_method0(name!(py, "clone"))?.extract();
        } else if copy.unwrap_or_else(|| !self.can_share(dtype, offset, is_as_it_is)) {
            let nbytes = self.flat_len()?;
            let geometry = match is_as_it_is {
                true => Geometry::contiguous(dtype, &self.shape)?,
                false => reinterpret(&self, nbytes, dtype, shape, offset)?,
            };
            geometry.check_fits(0, nbytes - offset)?;
            return Ok(self.copy(offset, &geometry)?);
        }
        let geometry = if is_as_it_is {
            self.geometry(dtype)?
        } else {
            let nbytes = self.contiguous_len()?;
            let geometry = reinterpret(&self, nbytes, dtype, shape, offset)?;
            self.check_fits(&geometry, offset, nbytes - offset)?;
            geometry
        };
        if self.read_only && self.stream.is_none() {
            warn_of_copy_on_write(py)?;
        }
        Ok(self.into_tensor(offset, geometry)?)
    }

    /// Also true on a device, where it cannot be copied in any other way.
    fn can_share(&self, dtype: DType, offset: usize, is_as_it_is: bool) -> bool {
        let is_aligned = self.data.addr().wrapping_add(offset).is_multiple_of(dtype.size());
        let has_strides = || {
            if is_as_it_is { self.geometry(dtype).is_ok() } else { self.contiguous_len().is_ok() }
        };
        self.stream.is_some() || is_aligned && has_strides()
    }

    fn check_fits(&self, geometry: &Geometry, offset: usize, available: usize) -> PyResult<()> {
        let (address, dtype) = (self.data.addr() + offset, geometry.dtype());
        let size = dtype.size();
        if geometry.numel() > 0 && !address.is_multiple_of(size) && !offset.is_multiple_of(size) {
            return Err(PyValueError::new_err(format!(
                "offset {offset} is not aligned for {dtype}, which needs a multiple of {size}. Pass \
                 copy=None to have the bytes copied"
            )));
        }
        Ok(geometry.check_fits(address, available)?)
    }
}

/// Lays a new geometry over the source's `total` bytes from `offset` on.
fn reinterpret(
    source: &Source,
    total: usize,
    dtype: DType,
    shape: Option<Ints>,
    offset: usize,
) -> PyResult<Geometry> {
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
    Ok(Geometry::contiguous(dtype, &shape)?)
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
    dims[free] = available / step;
    Ok(dims)
}
