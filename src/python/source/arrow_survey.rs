//! What Arrow knows of an object, and numpy would lose in converting it: nulls and column types.

use pyo3::prelude::*;

use super::arrow::{Exported, export};
use super::arrow_structs::{Array, Schema, malformed};
use super::refusal::{Attempt, Cause, Refusal};
use crate::MAX_DIMS;

/// Refuses an object with nulls, and gives the schema of any other that has one.
///
/// This reads a stream to its end, so it is for an object that has another way to give its values.
pub(super) fn survey(object: &Bound<'_, PyAny>) -> Attempt<Schema> {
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
