//! To and from Python objects, through nothing but torch's Python names.

#![expect(unsafe_code)]

use once_cell::race::OnceBox;
use pyo3::exceptions::{
    PyBufferError, PyIndexError, PyMemoryError, PyNotImplementedError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyCFunction, PyDict, PyFloat, PyString, PyTuple};

use crate::guard::{Contiguous, Guard, Item, Loan, Mode, Read, Wanted};
use crate::ops::{ErrorClass, Failure};
use crate::{DType, Dims, Error, Layout, Size};

/// An interned string, made on first use. PyO3's own takes a lock for that and lets go of the GIL,
/// and a child that is forked just then would hang.
#[derive(Debug)]
pub struct Name(&'static str, OnceBox<Py<PyString>>);

impl Name {
    /// See [`name`].
    pub const fn new(text: &'static str) -> Self {
        Self(text, OnceBox::new())
    }

    /// The string.
    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> &Bound<'py, PyString> {
        self.1.get_or_init(|| Box::new(PyString::intern(py, self.0).unbind())).bind(py)
    }
}

/// As `pyo3::intern!`, with a [`Name`].
#[doc(hidden)]
#[macro_export]
macro_rules! name {
    ($py:expr, $text:literal) => {{
        static NAME: $crate::python::Name = $crate::python::Name::new($text);
        NAME.get($py)
    }};
}
pub use name;

/// A loan that can be had from a Python object.
///
/// # Safety
/// [`lend`](Self::lend) does as [`Guard::lent_by`] needs.
pub unsafe trait LendObject: Loan + Sized {
    /// Borrows the elements of `object`.
    fn lend(object: Borrowed<'_, '_, PyAny>, wanted: Wanted) -> PyResult<Self>;
}

/// From a tensor, or from anything else that `rtorchptr.wrap` takes.
impl<'py, L: LendObject, M: Mode, T: Item, const N: usize> FromPyObject<'_, 'py>
    for Guard<L, M, T, N>
{
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        // SAFETY: by `LendObject`'s promise.
        unsafe { Self::lent_by(|wanted| L::lend(object, wanted)) }
    }
}

/// From whatever a guard takes.
impl<'py, L: LendObject<Error: Into<PyErr>>, T: Item, const N: usize> FromPyObject<'_, 'py>
    for Contiguous<L, T, N>
{
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Guard::<L, Read, T, N>::extract(object)?.contiguous().map_err(Into::into)
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let new: fn(String) -> Self = match error {
            Error::WrongDType { .. } | Error::NotFloat { .. } | Error::NotNumber { .. } => {
                PyTypeError::new_err
            }
            Error::OutOfMemory { .. } => PyMemoryError::new_err,
            _ => PyValueError::new_err,
        };
        new(error.to_string())
    }
}

pyo3::import_exception!(torch, OutOfMemoryError);
pyo3::import_exception!(torch.linalg, LinAlgError);

impl ErrorClass {
    /// An exception of this class.
    #[doc(hidden)]
    pub fn new_err(self, message: String) -> PyErr {
        match self {
            Self::Value => PyValueError::new_err(message),
            Self::Type => PyTypeError::new_err(message),
            Self::Index => PyIndexError::new_err(message),
            Self::NotImplemented => PyNotImplementedError::new_err(message),
            Self::Buffer => PyBufferError::new_err(message),
            Self::OutOfMemory => OutOfMemoryError::new_err(message),
            Self::LinAlg => LinAlgError::new_err(message),
        }
    }
}

/// Calls its argument with the GIL, unless Python is exiting.
pub type Attach = fn(&mut dyn FnMut(Python<'_>));

/// An exception that a kernel has returned, which is to reach its caller as itself. It is touched only
/// in what `attach` is given, and is leaked if that is not called.
pub fn failure(raised: PyErr, attach: Attach) -> Failure {
    let mut raised = std::mem::ManuallyDrop::new(Some(raised));
    Failure::python(Box::new(move |operator| {
        let mut raiser = None;
        attach(&mut |py| {
            let Some(raised) = raised.take() else { return };
            raised
                .value(py)
                .call_method1("add_note", (format!("in the operator {operator}"),))
                .ok();
            let raise = move |arguments: &Bound<'_, PyTuple>, _: Option<&Bound<'_, PyDict>>| {
                Err::<(), _>(raised.clone_ref(arguments.py()))
            };
            raiser =
                PyCFunction::new_closure(py, None, None, raise).ok().map(|it| it.into_ptr().cast());
        });
        raiser
    }))
}

/// "expected a torch.Tensor, not list"
#[cold]
pub fn expected(what: &str, found: Borrowed<'_, '_, PyAny>) -> PyErr {
    match class_name(&found) {
        Ok(name) => PyTypeError::new_err(format!("expected {what}, not {name}")),
        Err(error) => error,
    }
}

/// "list" or "numpy.ndarray". PyO3's own formats an object, which swallows a Ctrl-C.
pub fn class_name(object: &Bound<'_, PyAny>) -> PyResult<String> {
    let (py, class) = (object.py(), object.get_type());
    let name: String = class.getattr(name!(py, "__qualname__"))?.extract()?;
    let module = class.getattr(name!(py, "__module__"))?.extract::<String>().ok();
    let module = module.filter(|module| module != "builtins" && module != "__main__");
    Ok(module.map_or_else(|| name.clone(), |module| format!("{module}.{name}")))
}

/// The name in a `torch.device`, or in a string.
pub fn device_name(object: Borrowed<'_, '_, PyAny>) -> PyResult<String> {
    let class = || object.py().import("torch")?.getattr(name!(object.py(), "device"));
    if !object.is_instance_of::<PyString>() && !object.get_type().is(class()?) {
        return Err(expected("a torch.device or its name", object));
    }
    object.str()?.extract()
}

/// torch's one object for each of [`DType::ALL`]. An older torch lacks some.
#[inline]
fn dtypes(py: Python<'_>) -> PyResult<&'static [Option<Py<PyAny>>]> {
    static DTYPES: OnceBox<Vec<Option<Py<PyAny>>>> = OnceBox::new();
    let load = || {
        let names = py.import("torch")?.dict();
        let find = |dtype: &DType| Ok(names.get_item(dtype.name())?.map(Bound::unbind));
        DType::ALL.iter().map(find).collect::<PyResult<_>>().map(Box::new)
    };
    Ok(DTYPES.get_or_try_init(load)?)
}

impl<'py> FromPyObject<'_, 'py> for DType {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let is_it = |known: &Option<Py<PyAny>>| known.as_ref().is_some_and(|it| object.is(it));
        let code = dtypes(object.py())?.iter().position(is_it);
        code.map(|code| Self::ALL[code]).ok_or_else(|| expected("a torch.dtype", object))
    }
}

impl<'py> IntoPyObject<'py> for DType {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match &dtypes(py)?[self as usize] {
            Some(object) => Ok(object.bind(py).clone()),
            None => Err(PyTypeError::new_err(format!("this version of torch has no {self}"))),
        }
    }
}

impl<'py> IntoPyObject<'py> for Layout {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static STRIDED: OnceBox<Py<PyAny>> = OnceBox::new();
        let find = || py.import("torch")?.getattr(self.name());
        if self != Self::Strided {
            return find();
        }
        Ok(STRIDED.get_or_try_init(|| find().map(|it| Box::new(it.unbind())))?.bind(py).clone())
    }
}

/// A tuple.
impl<'py> IntoPyObject<'py> for Dims {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyTuple::new(py, &*self).map(Bound::into_any)
    }
}

/// From a whole number of bytes, or text such as `"2GiB"`.
impl<'py> FromPyObject<'_, 'py> for Size {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let text = if let Ok(text) = object.cast::<PyString>() {
            text.to_string_lossy().into_owned()
        } else if let Ok(float) = object.cast::<PyFloat>() {
            float.value().to_string()
        } else if let (Ok(int), false) =
            (object.extract::<i128>(), object.is_instance_of::<PyBool>())
        {
            int.to_string()
        } else {
            return Err(PyValueError::new_err(format!(
                "this {} is not a size. Give a number of bytes, or text such as \"1.5 GiB\"",
                object.get_type().name()?.to_str()?
            )));
        };
        Ok(text.parse()?)
    }
}
