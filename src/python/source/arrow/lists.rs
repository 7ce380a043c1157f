//! Arrow's lists, which are a dimension of a tensor if all have one length.

#![expect(unsafe_code)]

use std::ops::Range;

use pyo3::prelude::*;

use super::structs::{Array, Schema, malformed};

/// How a list array says where each row starts among its values.
#[derive(Clone, Copy)]
pub(super) enum List {
    /// Each has this many.
    Fixed(usize),
    /// By 32-bit offsets, as in Parquet's files and the `datasets` library.
    Small,
    /// By 64-bit offsets, as in polars.
    Large,
}

impl List {
    pub(super) fn of(schema: &Schema) -> Option<Self> {
        match schema.format() {
            "+l" => Some(Self::Small),
            "+L" => Some(Self::Large),
            format => format.strip_prefix("+w:")?.parse().ok().map(Self::Fixed),
        }
    }

    /// The values that `rows` are made of. Those count from the start of the array's buffers, and
    /// lie within them, as [`Array::window`] gives them.
    pub(super) fn values(self, array: &Array, rows: Range<usize>) -> PyResult<Range<usize>> {
        if rows.is_empty() {
            return Ok(0..0);
        }
        let values = self.start(array, rows.start)?..self.start(array, rows.end)?;
        if values.start > values.end {
            return Err(malformed("has offsets that go backwards"));
        }
        Ok(values)
    }

    /// The length that all of `rows` have. They are as for [`values`](Self::values).
    pub(super) fn common_length(self, array: &Array, rows: Range<usize>) -> PyResult<usize> {
        if let Self::Fixed(length) = self {
            return Ok(length);
        }
        let length = |row| self.values(array, row..row + 1).map(|values| values.len());
        let first = if rows.is_empty() { 0 } else { length(rows.start)? };
        for (place, row) in rows.enumerate() {
            match length(row)? {
                same if same == first => {}
                other => return Err(ragged(first, other, &format!("list {place}"))),
            }
        }
        Ok(first)
    }

    #[inline]
    fn start(self, array: &Array, row: usize) -> PyResult<usize> {
        let offsets = array.buffer(1);
        // SAFETY: a list array has an offset for each of its rows and one for their end, and `row` is
        // no further than that.
        let start = unsafe {
            match self {
                Self::Fixed(length) => return Ok(row.saturating_mul(length)),
                _ if offsets.is_null() => return Err(malformed("is a list with no offsets")),
                Self::Small => offsets.cast::<i32>().add(row).read_unaligned().into(),
                Self::Large => offsets.cast::<i64>().add(row).read_unaligned(),
            }
        };
        usize::try_from(start).map_err(|_| malformed("has a negative length or offset"))
    }
}

#[cold]
pub(super) fn ragged(first: usize, other: usize, place: &str) -> PyErr {
    malformed(&format!(
        "has lists of different lengths, which a tensor cannot hold: the first has {first} values, and \
         {place} has {other}. Pad them, or wrap its flatten()"
    ))
}
