//! Finding the table, on first use.

#![expect(unsafe_code)]

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use pyo3::exceptions::{PyImportError, PyModuleNotFoundError};
use pyo3::ffi;
use pyo3::prelude::*;
use rtorchptr_types::abi::{ATTRIBUTE, CAPSULE, Table, VERSION};

use crate::{Error, Result};

/// The first release whose table has every entry that we know.
const NEEDED: &str = "0.2.0";
/// How long a thread of Rust's waits for the GIL, to make the first call.
const GIL_PATIENCE: Duration = Duration::from_secs(10);
/// And then for the import, which lets go of the GIL many times.
const IMPORT_PATIENCE: Duration = Duration::from_secs(120);

/// No thread waits for another to fill this, since that one may be gone in a forked child.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn peek() -> Option<&'static Table> {
    // SAFETY: only `&'static Table`s are stored there.
    unsafe { TABLE.load(Acquire).as_ref() }
}

/// The table, for whoever has something that came from it.
#[inline]
pub(crate) fn found() -> &'static Table {
    peek().expect("what came from the table shows that it has been found")
}

#[inline]
pub(crate) fn get() -> Result<&'static Table> {
    peek().map_or_else(attach_and_load, Ok)
}

#[inline]
pub(crate) fn load(py: Python<'_>) -> PyResult<&'static Table> {
    peek().map_or_else(|| import(py), Ok)
}

#[cold]
fn attach_and_load() -> Result<&'static Table> {
    let attached = |then: &dyn Fn()| {
        let load = |py: Python<'_>| (then(), load(py)).1;
        Ok(Python::try_attach(load).ok_or(Error::NoInterpreter)??)
    };
    // SAFETY: both may be called at any time.
    if unsafe { ffi::Py_IsInitialized() == 0 || !ffi::PyGILState_GetThisThreadState().is_null() } {
        return attached(&|| ());
    }
    // The GIL's holder may be waiting for this thread. A wait for the GIL cannot be given up, so
    // another thread does that.
    let ((has_gil, first), (has_table, second)) = (mpsc::channel(), mpsc::channel());
    let helper = thread::Builder::new().stack_size(8 << 20);
    let work = move || _ = has_table.send(attached(&|| _ = has_gil.send(())));
    helper.spawn(work).map_err(Error::Os)?;
    let gave_up = |patience| {
        Error::TimedOut(format!(
            "the first call into rtorchptr needs the GIL, and has waited {patience:?} for it. Call \
             rtorchptr_ext::python::init before starting the thread"
        ))
    };
    if first.recv_timeout(GIL_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
        return Err(gave_up(GIL_PATIENCE));
    }
    second.recv_timeout(IMPORT_PATIENCE).map_err(|_| gave_up(IMPORT_PATIENCE))?
}

#[cold]
fn import(py: Python<'_>) -> PyResult<&'static Table> {
    let package = py.import("rtorchptr").map_err(|error| {
        let name = error.value(py).getattr("name").and_then(|name| name.extract::<String>());
        let is_missing = error.is_instance_of::<PyModuleNotFoundError>(py)
            && name.is_ok_and(|it| it == "rtorchptr");
        if is_missing { advise("it is not installed") } else { error }
    })?;
    let capsule = package.getattr_opt("_native")?.map(|native| native.getattr_opt(ATTRIBUTE));
    // SAFETY: we are attached. A capsule of this name holds a static table, which starts with its
    // size and its version. The rest is looked at only if it is there.
    let table = capsule.transpose()?.flatten().and_then(|capsule| unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), CAPSULE.as_ptr()) != 0).then_some(())?;
        let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), CAPSULE.as_ptr());
        let [size, version] = table.cast::<[usize; 2]>().read();
        (size >= size_of::<Table>() && version == VERSION).then(|| &*table.cast::<Table>())
    });
    let Some(table) = table else {
        let version =
            package.getattr_opt("__version__")?.map(|it| it.extract::<String>()).transpose()?;
        return Err(advise(&format!(
            "the installed one is {}",
            version.as_deref().unwrap_or("older")
        )));
    };
    TABLE.store(ptr::from_ref(table).cast_mut(), Release);
    Ok(table)
}

fn advise(problem: &str) -> PyErr {
    PyImportError::new_err(format!(
        "this extension needs the Python package rtorchptr, {NEEDED} or later, and {problem}:\n\n    \
         pip install --upgrade \"rtorchptr>={NEEDED}\""
    ))
}
