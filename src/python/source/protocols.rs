//! The order in which an object is asked for its memory. When one protocol fails, the next is tried.

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::prelude::*;
use rtorchptr_types::python::{expected, name};

use super::classes::{Class, Pandas, has_attribute};
use super::description::Source;
use super::export::is_exporter;
use super::refusal::{Attempt, Cause, Refusal, ignoring_failure};
use super::{array_like, arrow, bases, buffer, cuda_array, dlpack, missing, ndarray};
use crate::Device;

#[derive(Clone, Copy)]
enum Protocol {
    Buffer,
    Arrow,
    Dlpack,
    CudaArray,
    ArrayInterface,
    ArrayMethod,
}

/// Whether `object` speaks a protocol other than the buffer's, which may say more than that.
pub(super) fn has_typed_one(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let (py, has) = (object.py(), |name| has_attribute(object, name));
    Ok(has(name!(py, "__dlpack__"))?
        || has(name!(py, "__array_interface__"))?
        || has(name!(py, "__array__"))?
        || arrow::import::is_spoken_by(object)?)
}

/// The memory of `object`, with the `kinds` that an error says were expected.
pub(super) fn find(object: &Bound<'_, PyAny>, kinds: &str) -> Result<Source, Refusal> {
    if let Some(array) = bases::as_array(object) {
        missing::check_mask(array)?;
        return Ok(ndarray::source(array)?);
    }
    let class = Class::of(object)?;
    // Before the host's protocols, which CuPy's and JAX's arrays have too, and on a GPU refuse or copy.
    let device = if class == Class::Other { dlpack::device(object) } else { Ok(None) };
    let found = match device.map_err(Refusal::for_good)? {
        Some(device) => on_device(object, device).map_err(|it| Refusal::for_good(it.error))?,
        None => on_host(object, class)?,
    };
    found.ok_or_else(|| Refusal::declined(expected(kinds, object.as_borrowed())))
}

fn on_device(object: &Bound<'_, PyAny>, device: Device) -> Attempt<Source> {
    let py = object.py();
    let declined = match dlpack::source(object, Some(device), |_| Ok(false)) {
        Ok(None) => return Ok(cuda_array::source(object)?),
        Err(refusal) if refusal.cause == Cause::Declined => refusal.unless_final(py)?,
        answer => return answer,
    };
    match cuda_array_source(object) {
        Ok(None) => Err(declined),
        Err(refusal) => Err(refusal.unless_final(py)?.or(py, Some(declined))),
        found => found,
    }
}

fn on_host(object: &Bound<'_, PyAny>, class: Class) -> Attempt<Source> {
    use Protocol::*;
    let read_only = |source| Source { read_only: true, ..source };
    Ok(match class {
        Class::NumpyScalar => Some(read_only(ndarray::source(&array_like::as_array(object)?)?)),
        Class::Image => first_of(object, &[ArrayInterface], false)?,
        Class::Pandas(class) => {
            if class == Pandas::Series
                && let Some(array) = plain_column(object)?
            {
                return Ok(Some(read_only(ndarray::source(&array)?)));
            }
            missing::check_pandas(object, class)?;
            match class {
                Pandas::Series => series(object)?.map(read_only),
                Pandas::Frame | Pandas::Index => array_like::method_source(object)?.map(read_only),
                Pandas::ExtensionArray => array_like::method_source(object)?,
            }
        }
        Class::ArrowNumbers => {
            match ignoring_failure(object.py(), dlpack::source(object, None, |_| Ok(true)))? {
                Some(source) => Some(read_only(source)),
                None => arrow::import::source(object)?,
            }
        }
        // Arrow has no shape, so comes after the interface. pyarrow's DLPack is not for every array.
        Class::Other if arrow::import::is_spoken_by(object)? => {
            let order = [Buffer, ArrayInterface, Arrow, Dlpack, CudaArray, ArrayMethod];
            first_of(object, &order, true)?
        }
        Class::Other => {
            first_of(object, &[Buffer, Dlpack, CudaArray, ArrayInterface, ArrayMethod], false)?
        }
    })
}

/// The array of a `Series` that pandas keeps as contiguous numbers, which can have no missing value.
fn plain_column<'py>(series: &Bound<'py, PyAny>) -> PyResult<Option<array_like::Array<'py>>> {
    // `values` would take ten times as long, to make a read-only view of this.
    let values = series.getattr_opt(name!(series.py(), "_values"))?;
    let values = values.and_then(|values| values.cast_into_exact::<PyUntypedArray>().ok());
    Ok(values.filter(|it| b"biufc".contains(&it.dtype().kind()) && it.is_c_contiguous()))
}

fn series(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    let found = first_of(object, &[Protocol::ArrayMethod, Protocol::Arrow], false)?;
    // pandas makes a column contiguous for Arrow.
    if found.as_ref().is_some_and(|it| it.contiguous_len().is_err()) {
        let ordered = arrow::import::source(object).map_err(|it| Refusal::declined(it.error));
        return Ok(ignoring_failure(object.py(), ordered)?.or(found));
    }
    Ok(found)
}

/// If the object `is_arrow`, it may have nulls and must never change, whatever another protocol says.
fn first_of(object: &Bound<'_, PyAny>, order: &[Protocol], is_arrow: bool) -> Attempt<Source> {
    let (py, mut refused, mut untyped) = (object.py(), None, None::<Source>);
    for &protocol in order {
        match protocol.ask(object, refused.is_some()) {
            Ok(None) => {}
            Ok(Some(source))
                if matches!(protocol, Protocol::Buffer) && buffer::is_untyped(&source) =>
            {
                untyped = Some(source);
            }
            Ok(Some(source))
                if is_arrow && !matches!(protocol, Protocol::Buffer | Protocol::Arrow) =>
            {
                arrow::conversion::survey(object)?;
                return Ok(Some(Source { read_only: true, ..source }));
            }
            Ok(Some(mut source)) => {
                // Its buffer says whether the memory may be written, and stops it from being closed.
                if let Some(bytes) = untyped {
                    source.read_only |= bytes.read_only;
                    source.owners.extend(bytes.owners);
                }
                return Ok(Some(source));
            }
            Err(refusal) => refused = Some(refusal.unless_final(py)?.or(py, refused)),
        }
    }
    match refused {
        // The bytes will do only if no protocol has said that they are something else.
        Some(refusal) if untyped.is_none() || refusal.cause > Cause::Declined => Err(refusal),
        _ => Ok(untyped),
    }
}

impl Protocol {
    fn ask(self, object: &Bound<'_, PyAny>, another_has_failed: bool) -> Attempt<Source> {
        match self {
            Self::Buffer if is_exporter(object) => buffer::attempt(object),
            Self::Buffer => Ok(None),
            Self::Arrow => arrow::import::source(object),
            // The protocol that failed may be the one that would have said read-only, as JAX's does.
            Self::Dlpack => dlpack::source(object, None, |data| {
                Ok(another_has_failed || array_like::calls_read_only(object, data)?)
            }),
            Self::CudaArray => cuda_array_source(object),
            Self::ArrayInterface => array_like::interface_source(object),
            Self::ArrayMethod => array_like::method_source(object),
        }
    }
}

/// An object that has the interface is on a device, so `__array__` would copy it to the host.
fn cuda_array_source(object: &Bound<'_, PyAny>) -> Attempt<Source> {
    cuda_array::source(object).map_err(|error| {
        match object.getattr(name!(object.py(), "__cuda_array_interface__")) {
            Ok(_) => Refusal::for_good(error),
            Err(_) => Refusal::declined(error),
        }
    })
}
