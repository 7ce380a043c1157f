//! Arrow's part in a conversion, where the caller allows a copy. Left alone, numpy would lose nulls,
//! widen dates, and make Python objects of lists.

#![expect(unsafe_code)]

use std::ops::Range;
use std::slice;

use pyo3::prelude::*;

use super::import::{Exported, describe, export, item};
use super::lists::{List, ragged};
use super::structs::{Array, Schema, malformed};
use crate::MAX_DIMS;
use crate::python::source::description::Source;
use crate::python::source::refusal::{Attempt, Cause, Refusal, ignoring_failure};

/// Refuses an object with nulls, and gives the schema of any other that has one.
///
/// This reads a stream to its end, so it is for an object that has another way to give its values.
pub(crate) fn survey(object: &Bound<'_, PyAny>) -> Attempt<Schema> {
    let py = object.py();
    match export(object) {
        Ok(None) => Ok(None),
        Err(refusal) if refusal.cause == Cause::Declined => refusal.unless_final(py).map(|_| None),
        Err(refusal) => Err(refusal),
        Ok(Some(Exported::Array(schema, array))) => {
            check(&schema, &array, array.all(), 0).map(|()| Some(schema))
        }
        // Its producer may have a thread that needs the GIL.
        Ok(Some(Exported::Stream(mut stream))) => py.detach(move || {
            let schema = stream.schema()?;
            while let Some(chunk) = stream.next_chunk()? {
                check(&schema, &chunk, chunk.all(), 0)?;
            }
            Ok(Some(schema))
        }),
    }
}

/// Checks `items`, and all that they are made of. A null that none of them refers to does no harm.
fn check(schema: &Schema, array: &Array, items: Range<usize>, depth: usize) -> Result<(), Refusal> {
    if depth > MAX_DIMS {
        return Err(malformed("is nested too deeply").into());
    } else if schema.format() == "n" && !items.is_empty() {
        return Err(Refusal::for_good(malformed("has nulls only, which a tensor cannot hold")));
    }
    let items = array.window(items)?;
    for (child_schema, child) in schema.children().zip(array.children()) {
        let used = match List::of(schema) {
            Some(list) => list.values(array, items.clone())?,
            None if schema.format() == "+s" => items.clone(),
            None => child.all(),
        };
        check(child_schema, child, used, depth + 1)?;
    }
    // SAFETY: it is null, or lives as long as its parent.
    let Some((values_schema, values)) =
        schema.dictionary().zip(unsafe { array.dictionary.as_ref() })
    else {
        return Ok(());
    };
    let check_values = |used| check(values_schema, values, used, depth + 1);
    check_values(values.all()).or_else(|_| {
        items.into_iter().try_for_each(|item| {
            let index = dictionary_index(schema, array, item)?;
            check_values(index..index.saturating_add(1))
        })
    })
}

/// Which of its dictionary's values an array has at `item`, which lies within its buffers.
fn dictionary_index(schema: &Schema, array: &Array, item: usize) -> PyResult<usize> {
    let width = match schema.format() {
        _ if array.buffer(1).is_null() => return Err(malformed("has no values")),
        "c" | "C" => 1,
        "s" | "S" => 2,
        "i" | "I" => 4,
        "l" | "L" => 8,
        _ => return Err(malformed("has a dictionary whose indices are not integers")),
    };
    let mut index = [0; 8];
    // SAFETY: the buffer has an integer of that width for each item.
    index[..width].copy_from_slice(unsafe {
        slice::from_raw_parts(array.buffer(1).add(item * width), width)
    });
    Ok(usize::from_le_bytes(index))
}

/// `None` unless there are several chunks, each of which could be shared.
///
/// This reads a stream to its end, so it is for an object that can give it again.
pub(crate) fn joined(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let py = object.py();
    let Some(Exported::Stream(mut stream)) = ignoring_failure(py, export(object))? else {
        return Ok(None);
    };
    // Its producer may have a thread that needs the GIL.
    let (schema, chunks) = py.detach(move || {
        let (schema, mut chunks) = (stream.schema()?, Vec::new());
        while item(schema.leaf()).is_ok()
            && let Some(chunk) = stream.next_chunk()?
        {
            chunks.push(chunk);
        }
        PyResult::Ok((schema, chunks))
    })?;
    if chunks.len() < 2 {
        return Ok(None);
    }
    let parts = chunks.into_iter().map(|chunk| describe(py, &schema, Box::new(chunk)));
    let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
    // The lists of a chunk with no rows have no length.
    if parts.iter().any(|part| part.shape[0] > 0) {
        parts.retain(|part| part.shape[0] > 0);
    }
    let mut lengths =
        parts.iter().flat_map(|part| parts[0].shape.iter().zip(part.shape.iter()).skip(1));
    if let Some((&first, &other)) = lengths.find(|(first, other)| first != other) {
        return Err(Refusal::for_good(ragged(first, other, "one in a later chunk")));
    }
    Ok(Source::concatenate(parts)?)
}
