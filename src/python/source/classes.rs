//! Finding out what an object is: which protocols it speaks, and whether it is of a class whose
//! protocols mislead. No module is imported for that.

#![expect(unsafe_code)]

use numpy::npyffi::{self, NpyTypes};
use once_cell::race::OnceBox;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyType};
use rtorchptr_types::python::name;

use crate::python::torch::has_numpy;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// Its buffer is plain bytes for a time, and is refused for bfloat16.
    NumpyScalar,
    /// Pillow's. Its Arrow array is flat and padded, and may have another type than its pixels.
    Image,
    Pandas(Pandas),
    /// pyarrow's arrays of integers or floats. Their DLPack refuses nulls, and is five times as quick.
    ArrowNumbers,
    Other,
}

/// `__array__` turns their missing values into NaN, and Arrow turns their NaN into missing values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pandas {
    Series,
    Frame,
    /// It must never change, yet gives a writable array.
    Index,
    ExtensionArray,
}

impl Class {
    pub(super) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        /// The first classes seen that are not `Other`. Finding one anew takes several look-ups.
        static KNOWN: [OnceBox<(Py<PyType>, Class)>; 16] = [const { OnceBox::new() }; 16];
        let is_its = |(known, _): &&(Py<PyType>, _)| known.as_ptr() == object.get_type_ptr().cast();
        if let Some(&(_, class)) = KNOWN.iter().map_while(OnceBox::get).find(is_its) {
            return Ok(class);
        }
        let class = Self::find(object)?;
        if class != Self::Other
            && let Some(slot) = KNOWN.iter().find(|slot| slot.get().is_none())
        {
            slot.set(Box::new((object.get_type().unbind(), class))).ok();
        }
        Ok(class)
    }

    fn find(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if is_numpy_scalar(object) {
            return Ok(Self::NumpyScalar);
        }
        let py = object.py();
        // SAFETY: we are attached, and the interpreter keeps this object.
        let modules = unsafe { Bound::from_borrowed_ptr(py, ffi::PyImport_GetModuleDict()) };
        let modules = modules.cast_into::<PyDict>()?;
        let is = |module: &Bound<'_, PyString>, class: &Bound<'_, PyString>| {
            let Some(module) = modules.get_item(module)? else { return Ok(false) };
            match module.getattr_opt(class)?.map(Bound::cast_into::<PyType>) {
                Some(Ok(class)) => object.get_type().is_subclass(&class),
                _ => Ok(false),
            }
        };
        let (pandas, pyarrow) = (name!(py, "pandas"), name!(py, "pyarrow.lib"));
        Ok(if is(name!(py, "PIL.Image"), name!(py, "Image"))? {
            Self::Image
        } else if is(pandas, name!(py, "Series"))? {
            Self::Pandas(Pandas::Series)
        } else if is(pandas, name!(py, "DataFrame"))? {
            Self::Pandas(Pandas::Frame)
        } else if is(pandas, name!(py, "Index"))? {
            Self::Pandas(Pandas::Index)
        } else if is(name!(py, "pandas.api.extensions"), name!(py, "ExtensionArray"))? {
            Self::Pandas(Pandas::ExtensionArray)
        } else if is(pyarrow, name!(py, "IntegerArray"))?
            || is(pyarrow, name!(py, "FloatingPointArray"))?
        {
            Self::ArrowNumbers
        } else {
            Self::Other
        })
    }
}

/// Strings and records do not count: their buffers are right.
pub(super) fn is_numpy_scalar(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: we are attached, and numpy is there to give its types.
    let is = |class| unsafe {
        ffi::PyObject_TypeCheck(object.as_ptr(), npyffi::get_type_object(object.py(), class)) != 0
    };
    has_numpy(object.py())
        && is(NpyTypes::PyGenericArrType_Type)
        && !is(NpyTypes::PyFlexibleArrType_Type)
}

/// Python's own `hasattr`. It makes no exception, as PyO3's does, and swallows no Ctrl-C, as the C
/// call does.
pub(super) fn has_attribute(
    object: &Bound<'_, PyAny>,
    name: &Bound<'_, PyString>,
) -> PyResult<bool> {
    static HASATTR: OnceBox<Py<PyAny>> = OnceBox::new();
    let find =
        || object.py().import("builtins")?.getattr("hasattr").map(|it| Box::new(it.unbind()));
    HASATTR.get_or_try_init(find)?.bind(object.py()).call1((object, name))?.is_truthy()
}
