//! Sizes, strides and offsets as Python gives them.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use rtorchptr_runtime::park_if_ended;
use smallvec::SmallVec;

use crate::{Dims, Error, MAX_DIMS};

/// An integer, for which being too large is a `ValueError` like any other bad value.
#[derive(Clone, Copy, Debug)]
pub struct Int(pub isize);

impl<'py> FromPyObject<'_, 'py> for Int {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        // `__index__` may be Python code.
        park_if_ended(|| object.extract()).map(Self).map_err(|error: PyErr| {
            match error.is_instance_of::<PyOverflowError>(object.py()) {
                true => PyValueError::new_err("a size, stride or offset overflows 64 bits"),
                false => error,
            }
        })
    }
}

impl Int {
    /// The error for a negative value calls it `what`.
    pub fn unsigned(self, what: &str) -> PyResult<usize> {
        let negative =
            |_| PyValueError::new_err(format!("{what} must not be negative: {}", self.0));
        self.0.try_into().map_err(negative)
    }
}

/// A shape or strides: several integers, or just one.
#[derive(Debug)]
pub struct Ints(pub SmallVec<[isize; 5]>);

impl<'py> FromPyObject<'_, 'py> for Ints {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        park_if_ended(|| Self::read(object))
    }
}

impl Ints {
    fn read(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(items) = object.try_iter() else {
            return Ok(Self(SmallVec::from_elem(object.extract::<Int>()?.0, 1)));
        };
        let items = items.take(MAX_DIMS + 1).map(|item| Ok(item?.extract::<Int>()?.0));
        let values: SmallVec<_> = items.collect::<PyResult<_>>()?;
        if values.len() > MAX_DIMS {
            return Err(Error::TooManyDims { dims: object.len().unwrap_or(values.len()) }.into());
        }
        Ok(Self(values))
    }

    /// The error for a negative value calls it `what`.
    pub fn unsigned(&self, what: &str) -> PyResult<Dims> {
        self.0.iter().map(|&value| Int(value).unsigned(what)).collect()
    }
}
