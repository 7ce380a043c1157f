//! `Allocator`, and the hook through which torch makes storages.

#![expect(unsafe_code)]

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use rtorchptr::__private::{Int, call_python};
use rtorchptr::{
    Allocator, AllocatorRef, DataPtr, Device, Error, Result, StorageCreate, StorageRequest,
};

use crate::arguments::{callable, source_of};
use crate::classes::{PyAllocator, PyDataPtr, PyStoragePtr};
use crate::data_ptr::deleter;
use crate::slot::Slot;

/// Runs Python code for libtorch, which may have let go of the GIL without PyO3 knowing.
fn call_back<R>(f: impl FnOnce(Python<'_>) -> PyResult<R>) -> Result<R> {
    call_python(|| Ok(Python::try_attach(f).ok_or(Error::NoInterpreter)??))
}

struct InPython(Py<PyAny>);

// SAFETY: Python code that changes a tensor under a running operator is no safer without us. What it
// returns is host memory, unless it came from `rtorchptr.unsafe`.
unsafe impl Allocator for InPython {
    fn allocate(&self, nbytes: usize) -> Result<DataPtr> {
        call_back(|py| match self.0.bind(py).call1((nbytes,)) {
            Err(error) if error.is_instance_of::<PyMemoryError>(py) => {
                Ok(Err(Error::OutOfMemory { nbytes }))
            }
            Err(error) => Err(error),
            Ok(bytes) => match bytes.cast::<PyDataPtr>() {
                Ok(bytes) => bytes.get().slot.take().map(Ok),
                Err(_) => source_of(&bytes)?.into_contiguous().map(Ok),
            },
        })?
    }
}

#[pymethods]
impl PyAllocator {
    #[new]
    #[pyo3(signature = (allocate, /))]
    fn new(allocate: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(AllocatorRef::new(InPython(callable(allocate)?))))
    }

    /// The one that torch uses for that kind of device. CUDA's allocates on the current one.
    #[staticmethod]
    fn of(device: Device) -> PyResult<Self> {
        Ok(Self(AllocatorRef::of(device)?))
    }

    /// `nbytes` bytes, which may be uninitialised.
    fn allocate(&self, nbytes: Int) -> PyResult<PyDataPtr> {
        Ok(self.0.allocate(nbytes.unsigned("nbytes")?)?.into())
    }

    fn __repr__(&self) -> String {
        // SAFETY: it is only printed.
        format!("<Allocator {:p}>", unsafe { self.0.as_ptr() })
    }
}

/// What torch asks a storage hook for. It is closed by `build`, or when the hook returns.
#[pyclass(name = "StorageRequest", module = "rtorchptr", frozen)]
pub(super) struct PyStorageRequest(Slot<StorageRequest>);

#[pymethods]
impl PyStorageRequest {
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        self.0.with(|request| request.nbytes())
    }

    #[getter]
    fn allocator(&self) -> PyResult<Option<PyAllocator>> {
        self.0.with(|request| request.allocator().map(PyAllocator))
    }

    #[getter]
    fn resizable(&self) -> PyResult<bool> {
        self.0.with(|request| request.is_resizable())
    }

    /// The storage that torch would have made. `on_free` is called when its first bytes are freed.
    #[pyo3(signature = (*, on_free=None))]
    fn build(&self, on_free: Option<Bound<'_, PyAny>>) -> PyResult<PyStoragePtr> {
        let on_free = on_free.map(callable).transpose()?.map(|callable| deleter(callable.into()));
        let request = on_free.into_iter().try_fold(self.0.take()?, StorageRequest::on_free)?;
        Ok(request.build()?.into())
    }
}

/// The function that torch calls to make a storage on a device.
#[pyclass(name = "StorageCreate", module = "rtorchptr", frozen)]
pub(super) struct PyStorageCreate(StorageCreate);

#[pymethods]
impl PyStorageCreate {
    /// The hook for this kind of device, whoever set it, or `None`.
    #[staticmethod]
    fn get(device: Device) -> Option<Self> {
        StorageCreate::get(device).map(Self)
    }

    /// Sets the hook of the PrivateUse1 device, once and for the rest of the process.
    ///
    /// `hook(request)` returns a new `StoragePtr`, usually `request.build()`. torch takes that handle
    /// over, which closes it. It must be the only reference to the storage.
    #[staticmethod]
    fn set(device: Device, hook: Bound<'_, PyAny>) -> PyResult<()> {
        let hook = callable(hook)?;
        Ok(StorageCreate::set(device, move |request| {
            call_back(|py| {
                let request = Bound::new(py, PyStorageRequest(Slot::new(request)))?;
                let storage = hook.bind(py).call1((&request,));
                request.get().0.close();
                storage?.cast::<PyStoragePtr>()?.get().slot.take()
            })
        })?)
    }

    /// Asks the hook for a storage, as torch does.
    #[pyo3(signature = (nbytes, allocator, *, resizable=true))]
    fn __call__(
        &self,
        nbytes: Int,
        allocator: &PyAllocator,
        resizable: bool,
    ) -> PyResult<PyStoragePtr> {
        Ok(self.0.call(nbytes.unsigned("nbytes")?, allocator.0, resizable)?.into())
    }
}
