//! Joining the chunks of an Arrow column, where the caller allows a copy.
//!
//! numpy would widen dates, and make Python objects of pyarrow's fixed-size lists.

use pyo3::prelude::*;

use super::arrow::{Exported, describe, export, item};
use super::description::Source;
use super::refusal::{Attempt, ignoring_failure};

/// `None` unless there are several chunks, each of which could be shared.
///
/// This reads a stream to its end, so it is for an object that can give it again.
pub(super) fn joined(object: &Bound<'_, PyAny>) -> Attempt<Source> {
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
