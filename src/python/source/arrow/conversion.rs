//! Arrow's part in a conversion, where the caller allows a copy. Left alone, numpy would lose nulls,
//! widen dates, and make Python objects of lists.

#![expect(unsafe_code)]

use pyo3::prelude::*;

use super::import::{Exported, describe, export, item};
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
            check_all(&schema, &array, 0).map(|()| Some(schema))
        }
        // Its producer may have a thread that needs the GIL.
        Ok(Some(Exported::Stream(mut stream))) => py.detach(move || {
            let schema = stream.schema()?;
            while let Some(chunk) = stream.next_chunk()? {
                check_all(&schema, &chunk, 0)?;
            }
            Ok(Some(schema))
        }),
    }
}

fn check_all(schema: &Schema, array: &Array, depth: usize) -> Result<(), Refusal> {
    check(schema, array, 0, array.length.max(0) as usize, depth)
}

/// Checks `len` items from `start`, and all that they are made of.
fn check(
    schema: &Schema,
    array: &Array,
    start: usize,
    len: usize,
    depth: usize,
) -> Result<(), Refusal> {
    if depth > MAX_DIMS {
        return Err(malformed("is nested too deeply").into());
    } else if schema.format() == "n" && len > 0 {
        return Err(Refusal::for_good(malformed("has nulls only, which a tensor cannot hold")));
    }
    let first = array.window(start, len)?;
    let each = if schema.format() == "+s" { Some(1) } else { schema.list_size() };
    for (schema, child) in schema.children().zip(array.children()) {
        match each {
            Some(each) => check(
                schema,
                child,
                first.saturating_mul(each),
                len.saturating_mul(each),
                depth + 1,
            ),
            None => check_all(schema, child, depth + 1),
        }?;
    }
    // SAFETY: it is null, or lives as long as its parent.
    match schema.dictionary().zip(unsafe { array.dictionary.as_ref() }) {
        Some((schema, values)) => check_all(schema, values, depth + 1),
        None => Ok(()),
    }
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
    Ok(Source::concatenate(parts.collect::<Result<_, _>>()?)?)
}
