//! The running torch: that it is the one we were built for, and the classes that we look inside.

#![expect(unsafe_code)]

use std::ffi::CString;

use once_cell::race::OnceBox;
use pyo3::exceptions::{PyImportError, PyRuntimeWarning};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use rtorchptr_runtime::park_if_ended;

use super::{error, first_use};
use crate::TORCH_VERSION;
use crate::ffi::libtorch;
use crate::ptr::cow;
use crate::runtime::{gil, table};

pub(super) struct Torch {
    pub(super) tensor: Class,
    pub(super) storage: Class,
    pub(super) generator: Class,
    pub(super) stream: Class,
    mmap: Py<PyAny>,
    /// The address of c10's undefined tensor.
    pub(super) undefined: usize,
    /// rust-numpy panics without it.
    has_numpy: bool,
}

/// A class of torch's, and the C base class that fixes the layout of its instances.
pub(super) struct Class {
    usual: Py<PyType>,
    base: Py<PyType>,
}

impl Class {
    fn new(usual: Bound<'_, PyAny>, base: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { usual: usual.cast_into()?.unbind(), base: base.cast_into()?.unbind() })
    }

    #[inline]
    pub(super) fn is_usual(&self, object: Borrowed<'_, '_, PyAny>) -> bool {
        object.get_type_ptr() == self.usual.as_ptr().cast()
    }

    /// `isinstance` would not do: a mock passes it.
    #[inline]
    pub(super) fn is_instance(&self, object: Borrowed<'_, '_, PyAny>) -> bool {
        self.is_usual(object)
            // SAFETY: both are live types, and we are attached.
            || unsafe { ffi::PyType_IsSubtype(object.get_type_ptr(), self.base.as_ptr().cast()) } != 0
    }

    /// The first field of `object` after its header, if it is an instance.
    #[inline]
    pub(super) fn first_field<T>(&self, object: Borrowed<'_, '_, PyAny>) -> Option<*const T> {
        self.is_instance(object).then(|| object.as_ptr().wrapping_add(1).cast_const().cast())
    }
}

/// No thread waits for another to fill this, since that one may be gone in a forked child.
static TORCH: OnceBox<Torch> = OnceBox::new();

#[inline]
pub(super) fn loaded(_: Python<'_>) -> Option<&'static Torch> {
    TORCH.get()
}

#[inline]
pub(super) fn get(py: Python<'_>) -> PyResult<&'static Torch> {
    TORCH.get_or_try_init(|| park_if_ended(|| load(py)).map(Box::new))
}

/// Imports torch and checks that it has the minor version that this crate was built for.
///
/// The first conversion does this anyway. Call it from a `#[pymodule]` to fail at import instead,
/// and so that no fork or Ctrl-C can fall in the middle of it.
///
/// # Errors
/// An `ImportError` that says how to rebuild, also if another version of this crate has been loaded.
pub fn init(py: Python<'_>) -> PyResult<()> {
    get(py).map(drop)
}

#[cold]
fn load(py: Python<'_>) -> PyResult<Torch> {
    let torch = py.import("torch")?;
    check_versions(&torch)?;
    // Each registers the function that begins a shutdown: ours, and that of the release thread.
    gil::attach(|| ());
    (table::get().releases.watch_for_exit)();
    error::prepare(py);
    let c = torch.getattr("_C")?;
    Ok(Torch {
        tensor: Class::new(torch.getattr("Tensor")?, c.getattr("TensorBase")?)?,
        storage: Class::new(torch.getattr("UntypedStorage")?, c.getattr("StorageBase")?)?,
        generator: Class::new(c.getattr("Generator")?, c.getattr("Generator")?)?,
        stream: Class::new(c.getattr("Stream")?, c.getattr("Stream")?)?,
        mmap: py.import("mmap")?.getattr("mmap")?.unbind(),
        undefined: crate::ffi::tensor::tensor_undefined().addr(),
        has_numpy: first_use::prepare(py)?,
    })
}

fn check_versions(torch: &Bound<'_, PyModule>) -> PyResult<()> {
    // Without the GIL, objects have another header, and nothing here would exclude Python's threads.
    if torch.py().import("sys")?.getattr("abiflags")?.contains("t")? {
        let message = "rtorchptr does not support free-threaded Python. Use a build with the GIL";
        return Err(PyImportError::new_err(message));
    }
    let running = torch.getattr("__version__")?.str()?.to_string();
    // Patch releases have the same headers, and export the same symbols.
    let minor = TORCH_VERSION.trim_end_matches(|last: char| last.is_ascii_digit());
    if running.starts_with(minor) {
        return libtorch::mismatch().map(PyImportError::new_err).map_or(Ok(()), Err);
    }
    Err(PyImportError::new_err(format!(
        "this module was built for torch {TORCH_VERSION}, but torch {running} is installed. Either \
         install that torch, with `pip install torch=={TORCH_VERSION}`, or rebuild the module from \
         its source folder, with `pip install --no-build-isolation --no-deps --force-reinstall .`"
    )))
}

/// It says no until torch has been loaded.
#[inline]
pub(super) fn has_numpy(py: Python<'_>) -> bool {
    loaded(py).is_some_and(|torch| torch.has_numpy)
}

/// Whether `object` is of the class `mmap.mmap` itself. It says no until torch has been loaded.
#[inline]
pub(super) fn is_mmap(object: &Bound<'_, PyAny>) -> bool {
    loaded(object.py()).is_some_and(|torch| torch.mmap.as_ptr() == object.get_type_ptr().cast())
}

/// Whether `object` is a `torch.Tensor`, and not a mock of one.
#[inline]
pub fn is_tensor(object: Borrowed<'_, '_, PyAny>) -> PyResult<bool> {
    Ok(get(object.py())?.tensor.is_instance(object))
}

/// Whether `object` is of the class `torch.Tensor` itself. It says no until torch has been loaded.
#[inline]
pub fn is_exactly_a_tensor(object: Borrowed<'_, '_, PyAny>) -> bool {
    loaded(object.py()).is_some_and(|torch| torch.tensor.is_usual(object))
}

/// Whether `object` is a `torch.UntypedStorage`, and not a mock of one.
pub fn is_storage(object: Borrowed<'_, '_, PyAny>) -> PyResult<bool> {
    Ok(get(object.py())?.storage.is_instance(object))
}

/// Gives, once and as a Python warning, the limit of an old torch on read-only memory.
pub fn warn_of_copy_on_write(py: Python<'_>) -> PyResult<()> {
    cow::take_warning().map_or(Ok(()), |warning| {
        let warning = CString::new(warning)?;
        park_if_ended(|| PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &warning, 1))
    })
}
