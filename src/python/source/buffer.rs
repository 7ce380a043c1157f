//! The buffer protocol.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView};
use smallvec::SmallVec;

use super::bases;
use super::description::{Owner, Source};
use super::export::Export;
use super::items::{foreign_byte_order, not_numbers, number};
use super::refusal::{Attempt, Refusal};
use crate::DType;
use crate::python::torch::is_mmap;

/// Whether it is a buffer that certainly speaks no other protocol.
pub(super) fn is_builtin(object: &Bound<'_, PyAny>) -> bool {
    object.is_exact_instance_of::<PyByteArray>()
        || object.is_exact_instance_of::<PyBytes>()
        || object.is_exact_instance_of::<PyMemoryView>()
        || is_mmap(object)
}

pub(super) fn source(object: &Bound<'_, PyAny>) -> PyResult<Source> {
    describe(object, Export::new(object, ffi::PyBUF_RECORDS_RO)?)
}

/// As [`source`], for an exporter that may speak other protocols.
pub(super) fn attempt(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let export = Export::new(object, ffi::PyBUF_RECORDS_RO).map_err(Refusal::no_buffer)?;
    Ok(Some(describe(object, export)?))
}

/// Whether a buffer is no more than a run of bytes. Many objects give their padding and their headers
/// in that way, and their real shape and type by another protocol.
pub(super) fn is_untyped(source: &Source) -> bool {
    source.shape.len() == 1 && source.dtype == Ok(DType::U8)
}

#[inline(always)]
fn describe(object: &Bound<'_, PyAny>, export: Export) -> PyResult<Source> {
    let (format, itemsize) = (export.format(), export.0.itemsize as usize);
    let name = || format!("format {format:?} with items of {itemsize} bytes");
    let dtype = number(kind(format.to_bytes(), itemsize, name)?, itemsize).ok_or_else(name);
    let ((shape, strides), base) = (export.dims(), export.base(object)?);
    let (data, read_only) = (export.0.buf.cast(), export.0.readonly != 0);
    let owners = SmallVec::from_buf([Owner::Export(export)]);
    let mut source =
        Source { data, shape, strides, itemsize, dtype, read_only, stream: None, owners };
    if let Some(base) = base {
        bases::keep(&mut source, base)?;
    }
    Ok(source)
}

/// numpy's letter for a format of the `struct` module, or `V` for other plain bytes.
fn kind(format: &[u8], itemsize: usize, name: impl Fn() -> String) -> PyResult<u8> {
    let foreign: &[u8] = if cfg!(target_endian = "little") { b">!" } else { b"<" };
    // A struct's field names stand between colons, and may have any letter.
    let codes = || format.split(|&byte| byte == b':').step_by(2).flatten();
    if itemsize > 1 && codes().any(|code| foreign.contains(code)) {
        return Err(foreign_byte_order(name()));
    }
    Ok(match format.strip_prefix(b"@").or(format.strip_prefix(b"=")).unwrap_or(format) {
        [b'<' | b'>' | b'!', code @ ..] | code => match code {
            // ctypes calls a union or a packed struct `B`, whatever its size.
            _ if size_of_code(code).is_some_and(|widest| itemsize > widest) => b'V',
            b"?" => b'b',
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => b'i',
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c" => b'u',
            b"e" | b"f" | b"d" => b'f',
            b"Zf" | b"Zd" | b"F" | b"D" => b'c',
            [.., b's' | b'u' | b'w'] => return Err(not_numbers("strings", name())),
            _ if codes().any(|&code| code == b'O') => {
                return Err(not_numbers("Python objects", name()));
            }
            _ => b'V',
        },
    })
}

/// The bytes that a number with this code takes, natively.
fn size_of_code(code: &[u8]) -> Option<usize> {
    Some(match code {
        b"?" | b"b" | b"B" | b"c" => 1,
        b"h" | b"H" | b"e" => 2,
        b"i" | b"I" | b"f" => 4,
        b"l" | b"L" | b"q" | b"Q" | b"n" | b"N" | b"d" | b"Zf" | b"F" => 8,
        _ => return None,
    })
}
