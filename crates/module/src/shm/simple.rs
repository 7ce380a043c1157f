//! Items that need no pickle: tensors, numbers and text, in tuples, lists and dicts.
//!
//! For a small item, pickling would cost several times as much as sending it. The bytes are a mark
//! that no pickle starts with, and then one value: a tag, and what the tag calls for.

use pyo3::exceptions::PyConnectionError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use rtorchptr::__private::is_exactly_a_tensor;
use rustc_hash::FxHashMap;

const MARK: u8 = 1;
/// Beyond these, pickle does as well.
const MAX_BYTES: usize = 16 << 10;
const MAX_DEPTH: usize = 16;

mod tag {
    pub(super) const NONE: u8 = 0;
    pub(super) const FALSE: u8 = 1;
    pub(super) const TRUE: u8 = 2;
    /// Eight bytes follow each of these.
    pub(super) const INT: u8 = 3;
    pub(super) const FLOAT: u8 = 4;
    /// Two bytes follow each of these: an index, or how many bytes, values or pairs come next.
    pub(super) const TENSOR: u8 = 5;
    pub(super) const TEXT: u8 = 6;
    pub(super) const BYTES: u8 = 7;
    pub(super) const TUPLE: u8 = 8;
    pub(super) const LIST: u8 = 9;
    pub(super) const DICT: u8 = 10;
}

#[derive(Default)]
pub(super) struct Encoded<'py> {
    pub(super) tensors: Vec<Bound<'py, PyAny>>,
    /// Empty for a lone tensor.
    pub(super) data: Vec<u8>,
    /// By address: the index of each tensor, and `None` for each container.
    seen: FxHashMap<usize, Option<usize>>,
}

impl<'py> Encoded<'py> {
    /// `None` unless it is simple. This runs no Python code, so the item cannot change meanwhile.
    pub(super) fn new(item: &Bound<'py, PyAny>) -> Option<Self> {
        let mut new = Self::default();
        if is_exactly_a_tensor(item.as_borrowed()) {
            new.tensors.push(item.clone());
        } else {
            new.data.reserve(128);
            new.data.push(MARK);
            new.write(item, MAX_DEPTH)?;
        }
        Some(new)
    }

    fn head(&mut self, tag: u8, count: usize) -> Option<()> {
        self.data.push(tag);
        self.data.extend(u16::try_from(count).ok()?.to_le_bytes());
        Some(())
    }

    fn word(&mut self, tag: u8, word: [u8; 8]) {
        self.data.push(tag);
        self.data.extend(word);
    }

    fn run(&mut self, tag: u8, bytes: &[u8]) -> Option<()> {
        self.head(tag, bytes.len()).map(|()| self.data.extend_from_slice(bytes))
    }

    /// A container that is there twice must arrive as one, which is left to pickle.
    fn open(&mut self, tag: u8, container: &Bound<'_, PyAny>, len: usize) -> Option<()> {
        let is_new = self.seen.insert(container.as_ptr().addr(), None).is_none();
        (is_new || tag == tag::TUPLE && len == 0).then(|| self.head(tag, len))?
    }

    fn write(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> Option<()> {
        let depth = depth.checked_sub(1).filter(|_| self.data.len() <= MAX_BYTES)?;
        if is_exactly_a_tensor(value.as_borrowed()) {
            let index = (*self.seen.entry(value.as_ptr().addr()).or_insert_with(|| {
                self.tensors.push(value.clone());
                Some(self.tensors.len() - 1)
            }))?;
            self.head(tag::TENSOR, index)?;
        } else if let Ok(text) = value.cast_exact::<PyString>() {
            self.run(tag::TEXT, text.to_str().ok()?.as_bytes())?;
        } else if let Ok(int) = value.cast_exact::<PyInt>() {
            self.word(tag::INT, int.extract::<i64>().ok()?.to_le_bytes());
        } else if let Ok(float) = value.cast_exact::<PyFloat>() {
            self.word(tag::FLOAT, float.value().to_le_bytes());
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.open(tag::DICT, value, dict.len())?;
            dict.iter().try_for_each(|(key, it)| {
                self.write(&key, depth).and_then(|()| self.write(&it, depth))
            })?;
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.open(tag::TUPLE, value, tuple.len())?;
            tuple.iter().try_for_each(|it| self.write(&it, depth))?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.open(tag::LIST, value, list.len())?;
            list.iter().try_for_each(|it| self.write(&it, depth))?;
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.run(tag::BYTES, bytes.as_bytes())?;
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.data.push(if flag.is_true() { tag::TRUE } else { tag::FALSE });
        } else {
            value.is_none().then(|| self.data.push(tag::NONE))?;
        }
        Some(())
    }
}

/// The item, unless `data` is a pickle.
pub(super) fn decode<'py>(
    py: Python<'py>,
    tensors: &[Bound<'py, PyAny>],
    data: &[u8],
) -> Option<PyResult<Bound<'py, PyAny>>> {
    match data {
        [] => Some(tensors.first().cloned().ok_or_else(damaged)),
        [MARK, rest @ ..] => Some(Reader { py, tensors, rest }.read(MAX_DEPTH)),
        _ => None,
    }
}

fn damaged() -> PyErr {
    PyConnectionError::new_err("another process has sent an item that is not a Python object")
}

struct Reader<'a, 'py> {
    py: Python<'py>,
    tensors: &'a [Bound<'py, PyAny>],
    rest: &'a [u8],
}

impl<'a, 'py> Reader<'a, 'py> {
    fn array<const N: usize>(&mut self) -> PyResult<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk().ok_or_else(damaged)?;
        self.rest = rest;
        Ok(*first)
    }

    fn count(&mut self) -> PyResult<usize> {
        Ok(u16::from_le_bytes(self.array()?).into())
    }

    fn run(&mut self) -> PyResult<&'a [u8]> {
        let len = self.count()?;
        self.rest.split_off(..len).ok_or_else(damaged)
    }

    fn values(&mut self, depth: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        (0..self.count()?).map(|_| self.read(depth)).collect()
    }

    fn read(&mut self, depth: usize) -> PyResult<Bound<'py, PyAny>> {
        let (py, depth, [tag]) =
            (self.py, depth.checked_sub(1).ok_or_else(damaged)?, self.array()?);
        Ok(match tag {
            tag::NONE => py.None().into_bound(py),
            tag::FALSE | tag::TRUE => PyBool::new(py, tag == tag::TRUE).to_owned().into_any(),
            tag::INT => PyInt::new(py, i64::from_le_bytes(self.array()?)).into_any(),
            tag::FLOAT => PyFloat::new(py, f64::from_le_bytes(self.array()?)).into_any(),
            tag::TENSOR => self.tensors.get(self.count()?).ok_or_else(damaged)?.clone(),
            tag::TEXT => PyString::from_bytes(py, self.run()?)?.into_any(),
            tag::BYTES => PyBytes::new(py, self.run()?).into_any(),
            tag::TUPLE => PyTuple::new(py, self.values(depth)?)?.into_any(),
            tag::LIST => PyList::new(py, self.values(depth)?)?.into_any(),
            tag::DICT => {
                let dict = PyDict::new(py);
                (0..self.count()?)
                    .try_for_each(|_| dict.set_item(self.read(depth)?, self.read(depth)?))?;
                dict.into_any()
            }
            _ => return Err(damaged()),
        })
    }
}
