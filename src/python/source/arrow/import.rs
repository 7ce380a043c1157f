//! Arrow's C data interface: numbers, and lists of them that have one length. Arrow memory is never written to.

#![expect(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::{mem, ptr, slice};

use bytemuck::Zeroable;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rtorchptr_types::python::name;
use smallvec::SmallVec;

use super::lists::List;
use super::structs::{Array, ArrayStream, Schema, malformed};
use crate::python::integers::Ints;
use crate::python::source::classes::has_attribute;
use crate::python::source::description::{Owner, Source};
use crate::python::source::items::{not_numbers, number, row_major};
use crate::python::source::refusal::{Attempt, Refusal};
use crate::{Dims, Error, MAX_DIMS};

/// What a producer has handed over.
pub(crate) enum Exported {
    Array(Schema, Array),
    Stream(ArrayStream),
}

pub(crate) fn is_spoken_by(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(has_attribute(object, name!(object.py(), "__arrow_c_array__"))?
        || has_attribute(object, name!(object.py(), "__arrow_c_stream__"))?)
}

pub(crate) fn export(object: &Bound<'_, PyAny>) -> Attempt<Exported> {
    let py = object.py();
    let ask = |method| object.getattr_opt(method)?.map(|export| export.call0()).transpose();
    if let Some(pair) = ask(name!(py, "__arrow_c_array__")).map_err(Refusal::declined)? {
        let (schema, array) = pair.extract::<(Bound<'_, _>, Bound<'_, _>)>()?;
        return Ok(Some(Exported::Array(Schema::take(&schema)?, Array::take(&array)?)));
    }
    let stream = ask(name!(py, "__arrow_c_stream__")).map_err(Refusal::declined)?;
    Ok(stream.as_ref().map(ArrayStream::take).transpose()?.map(Exported::Stream))
}

pub(crate) fn source(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let (schema, array) = match export(object)? {
        None => return Ok(None),
        Some(Exported::Array(schema, array)) => (schema, array),
        // Its producer may have a thread that needs the GIL.
        Some(Exported::Stream(stream)) => object.py().detach(|| stream.only_chunk())?,
    };
    describe(object.py(), &schema, Box::new(array)).map(Some)
}

impl ArrayStream {
    /// The one chunk that has elements. If there is none, the array is all zeros.
    fn only_chunk(mut self) -> Result<(Schema, Array), Refusal> {
        let (schema, mut only) = (self.schema()?, Array::zeroed());
        // Before anything is consumed from a stream that we would refuse.
        item(schema.leaf())?;
        while let Some(chunk) = self.next_chunk()? {
            match chunk {
                Array { length: 0, .. } => {}
                chunk if only.release.is_none() => only = chunk,
                _ => {
                    let fault = "has several chunks. Pass copy=None, or join them first: \
                                 combine_chunks(), or rechunk() in polars";
                    return Err(malformed(fault).into());
                }
            }
        }
        Ok((schema, only))
    }

    pub(crate) fn schema(&mut self) -> PyResult<Schema> {
        self.fetch(self.get_schema)
    }

    pub(crate) fn next_chunk(&mut self) -> PyResult<Option<Array>> {
        Ok(Some(self.fetch(self.get_next)?).filter(|chunk| chunk.release.is_some()))
    }

    fn fetch<T: Zeroable>(
        &mut self,
        get: Option<unsafe extern "C" fn(*mut Self, *mut T) -> c_int>,
    ) -> PyResult<T> {
        let get = get.ok_or_else(|| malformed("comes from a stream with no functions"))?;
        let mut out = T::zeroed();
        // SAFETY: these are the stream's own functions. The message lasts until its next call.
        unsafe {
            let code = get(self, &raw mut out);
            if code == 0 {
                return Ok(out);
            }
            mem::forget(out);
            let message = self.get_last_error.map(|get| get(self)).filter(|text| !text.is_null());
            let message = message.map_or(c"", |text| CStr::from_ptr(text)).to_string_lossy();
            Err(PyBufferError::new_err(format!(
                "the Arrow stream failed with code {code}: {message}"
            )))
        }
    }
}

impl Schema {
    pub(crate) fn format(&self) -> &str {
        // SAFETY: the interface makes it a C string.
        unsafe { CStr::from_ptr(self.format) }.to_str().unwrap_or("?")
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: it has `n_children` of them, which live as long as it does.
        (0..self.n_children.max(0) as usize).map(|index| unsafe { &**self.children.add(index) })
    }

    /// The type of the values, if the items are indices of those.
    pub(crate) fn dictionary(&self) -> Option<&Self> {
        // SAFETY: it is null, or lives as long as its parent.
        unsafe { self.dictionary.as_ref() }
    }

    /// The type of the items, under any lists.
    pub(crate) fn leaf(&self) -> &Self {
        std::iter::successors(Some(self), |list| List::of(list).and(list.children().next()))
            .last()
            .unwrap_or(self)
    }

    /// The metadata is a count, then each key and value after its length, all as native `i32`s.
    fn metadata(&self, wanted: &[u8]) -> Option<&[u8]> {
        let mut at = Some(self.metadata).filter(|at| !at.is_null())?;
        let mut read = |len: usize| {
            // SAFETY: we read only what the lengths before it announce.
            let bytes = unsafe { slice::from_raw_parts(at, len) };
            at = at.wrapping_add(len);
            bytes
        };
        let length = |bytes: &[u8]| bytemuck::pod_read_unaligned::<i32>(bytes).max(0) as usize;
        (0..length(read(4))).find_map(|_| {
            let [key, value] = [(); 2].map(|()| {
                let len = length(read(4));
                read(len)
            });
            (key == wanted).then_some(value)
        })
    }
}

impl Array {
    pub(crate) fn children(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: it has `n_children` of them, which live as long as it does.
        (0..self.n_children.max(0) as usize).map(|index| unsafe { &**self.children.add(index) })
    }

    pub(super) fn buffer(&self, index: usize) -> *const u8 {
        if index as i64 >= self.n_buffers {
            return ptr::null();
        }
        // SAFETY: there are `n_buffers` of them.
        unsafe { *self.buffers.add(index) }
    }

    /// Checks that `items` are there and that none is null, and returns where they are in this array's
    /// buffers.
    pub(crate) fn window(&self, items: Range<usize>) -> Result<Range<usize>, Refusal> {
        let (Ok(offset), Ok(length)) = (usize::try_from(self.offset), usize::try_from(self.length))
        else {
            return Err(malformed("has a negative length or offset").into());
        };
        if items.end > length {
            return Err(malformed("is shorter than its parent says").into());
        }
        let (items, validity) = (offset + items.start..offset + items.end, self.buffer(0));
        // SAFETY: the bitmap has a bit for each item, from the offset on.
        let is_null = |item: usize| unsafe { *validity.add(item / 8) } >> (item % 8) & 1 == 0;
        // The count may be unknown, or be of items outside the window.
        if self.null_count != 0 && !validity.is_null() && items.clone().any(is_null) {
            return Err(Refusal::for_good(malformed(
                "has nulls, which a tensor cannot hold. Call fill_null or drop_null first",
            )));
        }
        Ok(items)
    }

    pub(super) fn all(&self) -> Range<usize> {
        0..self.length.max(0) as usize
    }
}

pub(crate) fn describe(
    py: Python<'_>,
    root_schema: &Schema,
    root: Box<Array>,
) -> Result<Source, Refusal> {
    let (mut schema, mut array) = (root_schema, &*root);
    let mut items = array.window(array.all())?;
    let mut shape = Dims::from(&[items.len()][..]);
    while let Some(list) = List::of(schema) {
        if shape.len() == MAX_DIMS {
            return Err(Error::TooManyDims { dims: MAX_DIMS + 1 }.into());
        }
        if schema.n_children != 1 || array.n_children != 1 && array.release.is_some() {
            return Err(malformed("is a list with no values").into());
        }
        shape.extend([list.common_length(array, items.clone()).map_err(Refusal::for_good)?]);
        let values = list.values(array, items)?;
        // SAFETY: each has one child, as just checked, unless the array is an empty stream's.
        unsafe {
            schema = &**schema.children;
            array = if array.n_children == 1 { &**array.children } else { array };
        }
        items = array.window(values)?;
    }
    let (kind, itemsize) = item(schema)?;
    let values = array.buffer(1);
    if values.is_null() && !items.is_empty() {
        return Err(malformed("has no values").into());
    }
    let mut source = Source {
        stream: None,
        data: values.wrapping_add(items.start.wrapping_mul(itemsize)).cast_mut(),
        strides: row_major(&shape, itemsize),
        shape,
        itemsize,
        dtype: number(kind, itemsize).ok_or_else(|| format!("Arrow format {:?}", schema.format())),
        read_only: true,
        owners: SmallVec::from_buf([Owner::Arrow(root)]),
    };
    if root_schema.metadata(b"ARROW:extension:name") == Some(b"arrow.fixed_shape_tensor") {
        let json =
            PyBytes::new(py, root_schema.metadata(b"ARROW:extension:metadata").unwrap_or_default());
        shape_rows(&mut source, &py.import("json")?.call_method1("loads", (json,))?)?;
    }
    Ok(source)
}

/// numpy's letter for the kind of item, or `V` for a time, and its size.
pub(crate) fn item(schema: &Schema) -> Result<(u8, usize), Refusal> {
    let name = || format!("Arrow format {:?}", schema.format());
    let refuse = |why| Err(PyTypeError::new_err(format!("{} {why}", name())).into());
    Ok(match schema.format().as_bytes() {
        _ if schema.dictionary().is_some() => {
            return refuse("is dictionary-encoded. Decode it first");
        }
        b"c" => (b'i', 1),
        b"C" => (b'u', 1),
        b"s" => (b'i', 2),
        b"S" => (b'u', 2),
        b"i" => (b'i', 4),
        b"I" => (b'u', 4),
        b"l" => (b'i', 8),
        b"L" => (b'u', 8),
        b"e" => (b'f', 2),
        b"f" => (b'f', 4),
        b"g" => (b'f', 8),
        b"tdD" | b"tts" | b"ttm" => (b'V', 4),
        b"tdm" | b"ttu" | b"ttn" | [b't', b's' | b'D', ..] => (b'V', 8),
        b"b" => return refuse("packs eight booleans in a byte. Cast it to uint8 first"),
        b"n" => {
            return Err(Refusal::for_good(malformed("has nulls only, which a tensor cannot hold")));
        }
        b"u" | b"U" | b"vu" | b"z" | b"Z" | b"vz" => {
            return Err(not_numbers("strings", name()).into());
        }
        b"+s" => {
            return Err(Refusal::needs_copy(PyTypeError::new_err(format!(
                "{} is neither a number nor a list of numbers, but a table, whose columns \
                 lie apart. Take one column, or convert it, as wrap(obj, copy=None) does",
                name()
            ))));
        }
        _ => return refuse("is neither a number nor a list of numbers"),
    })
}

/// Gives each row of a fixed-shape tensor array the shape and order that its `description` has.
fn shape_rows(source: &mut Source, description: &Bound<'_, PyAny>) -> PyResult<()> {
    let row = description.get_item("shape")?.extract::<Ints>()?.unsigned("a size")?;
    let order =
        match description.call_method1("get", ("permutation",))?.extract::<Option<Ints>>()? {
            Some(order) => order.unsigned("a dimension")?,
            None => (0..row.len()).collect(),
        };
    let numel = row.iter().try_fold(1usize, |numel, &size| numel.checked_mul(size));
    let is_permutation = order.len() == row.len() && (0..row.len()).all(|dim| order.contains(&dim));
    if source.shape.len() != 2 || numel != Some(source.shape[1]) || !is_permutation {
        return Err(malformed("does not match the tensor shape in its metadata"));
    }
    let strides = row_major(&row, source.itemsize);
    source.shape = source.shape[..1].into();
    source.strides.truncate(1);
    source.shape.extend(order.iter().map(|&dim| row[dim]));
    source.strides.extend(order.iter().map(|&dim| strides[dim]));
    Ok(())
}
