//! A source's items as the protocols describe them: a letter for their type, and strides in bytes.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use smallvec::SmallVec;
use std::ops::Range;

use crate::DType;

/// From numpy's letter for a kind of number.
pub(super) fn number(kind: u8, itemsize: usize) -> Option<DType> {
    Some(match (kind, itemsize) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'c', 8) => DType::Complex64,
        (b'c', 16) => DType::Complex128,
        _ => return None,
    })
}

#[cold]
pub(super) fn not_numbers(what: &str, name: impl std::fmt::Display) -> PyErr {
    PyTypeError::new_err(format!(
        "the source holds {what} ({name}), and a tensor can hold only numbers"
    ))
}

#[cold]
pub(super) fn foreign_byte_order(name: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!(
        "the source's byte order ({name}) is not this machine's. Convert it first, as \
         wrap(obj, copy=None) does"
    ))
}

pub(super) type Strides = SmallVec<[isize; 5]>;

/// From the lowest item to the end of the highest.
pub(super) fn addresses(
    first: usize,
    dims: impl Iterator<Item = (usize, isize)>,
    itemsize: usize,
) -> Range<usize> {
    let mut range = first..first.saturating_add(itemsize);
    for (size, stride) in dims {
        let Some(steps) = size.checked_sub(1) else { return first..first };
        let reach = steps.saturating_mul(stride.unsigned_abs());
        match stride {
            ..0 => range.start = range.start.saturating_sub(reach),
            0.. => range.end = range.end.saturating_add(reach),
        }
    }
    range
}

pub(super) fn row_major(shape: &[usize], itemsize: usize) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    strides.iter_mut().zip(shape).rev().fold(itemsize as isize, |inner, (stride, &size)| {
        *stride = inner;
        inner.saturating_mul(size.max(1) as isize)
    });
    strides
}
