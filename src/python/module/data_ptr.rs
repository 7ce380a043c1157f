//! `DataPtr`, and the snapshot of a storage's.

use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::arguments::callable;
use super::handle::Slot;
use super::source::Source;
use crate::{DataPtr, DataPtrInfo, Device};

/// The sole owner of a hold on some contiguous bytes: anything that `wrap` takes, or nothing.
///
/// `on_free` is called once, with no arguments, after the hold has been let go.
///
/// >>> data = rp.DataPtr(bytearray(8), on_free=lambda: print("freed"))
/// >>> storage = rp.StoragePtr.from_data_ptr(data)
/// >>> storage.close()
/// freed
#[pyclass(name = "DataPtr", module = "rtorchptr", frozen, weakref)]
pub(super) struct PyDataPtr {
    pub(super) slot: Slot<DataPtr>,
    /// For the collector. While the bytes are in `slot`, these references are ours alone.
    pub(super) callbacks: Slot<Vec<Weak<Py<PyAny>>>>,
}

impl From<DataPtr> for PyDataPtr {
    fn from(bytes: DataPtr) -> Self {
        Self { slot: Slot::new(bytes), callbacks: Slot::new(Vec::new()) }
    }
}

#[pymethods]
impl PyDataPtr {
    #[new]
    #[pyo3(signature = (obj=None, *, on_free=None))]
    fn new(obj: Option<&Bound<'_, PyAny>>, on_free: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let bytes = obj.map(|obj| Source::of(obj)?.into_contiguous()).transpose()?;
        let new = Self::from(bytes.unwrap_or_default());
        on_free.map(|callback| new.on_free(callback)).transpose()?;
        Ok(new)
    }

    /// Adds a callback, to be called after those that it has already.
    fn on_free(&self, callback: Bound<'_, PyAny>) -> PyResult<()> {
        let callable = Arc::new(callable(callback)?);
        self.callbacks.with(|callbacks| callbacks.push(Arc::downgrade(&callable)))?;
        self.slot.with(|bytes| *bytes = bytes.take().on_free(deleter(callable)))
    }

    /// Lets go of the bytes and leaves this empty, but not closed.
    fn clear(&self) -> PyResult<()> {
        self.slot.with(DataPtr::take).map(drop)
    }

    /// Lets go of the bytes. Closing again does nothing.
    fn close(&self) {
        self.slot.close();
    }

    /// Whether it has been closed, or given to a storage.
    #[getter]
    fn closed(&self) -> bool {
        self.slot.is_closed()
    }

    /// The address of the bytes, or 0.
    #[getter]
    fn address(&self) -> PyResult<usize> {
        self.slot.with(|bytes| bytes.address())
    }

    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        self.slot.with(|bytes| bytes.nbytes())
    }

    #[getter]
    fn device(&self) -> PyResult<Device> {
        self.slot.with(|bytes| bytes.device())
    }

    #[getter]
    fn read_only(&self) -> PyResult<bool> {
        self.slot.with(|bytes| bytes.is_read_only())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let visit_all = |callbacks: &mut Vec<Weak<_>>| {
            callbacks
                .iter()
                .filter_map(Weak::upgrade)
                .try_for_each(|callback| visit.call(&*callback))
        };
        if self.slot.is_closed() {
            Ok(())
        } else {
            self.callbacks.if_open(visit_all).unwrap_or(Ok(()))
        }
    }

    fn __bool__(&self) -> bool {
        self.slot.if_open(|bytes| !bytes.is_null()).unwrap_or(false)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().slot.with(|_| ()).map(|()| this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        let open = |bytes: &mut DataPtr| {
            format!("{:#x} nbytes={} {}", bytes.address(), bytes.nbytes(), bytes.device())
        };
        format!("<DataPtr {}>", self.slot.if_open(open).as_deref().unwrap_or("closed"))
    }
}

/// An exception in a deleter has no caller to go to, so it goes to `sys.unraisablehook`.
pub(super) fn deleter(callable: Arc<Py<PyAny>>) -> impl FnOnce() + Send {
    move || {
        Python::try_attach(|py| {
            if let Err(error) = callable.call0(py) {
                error.write_unraisable(py, Some(callable.bind(py)));
            }
        });
    }
}

/// A storage's `DataPtr` as it was at one moment. It owns nothing.
#[pyclass(name = "DataPtrInfo", module = "rtorchptr", frozen, eq, get_all)]
#[derive(PartialEq)]
pub(super) struct PyDataPtrInfo {
    address: usize,
    nbytes: usize,
    device: Device,
    /// Whether the bytes will be copied before the next write.
    read_only: bool,
}

impl From<DataPtrInfo> for PyDataPtrInfo {
    fn from(DataPtrInfo { address, nbytes, device, read_only }: DataPtrInfo) -> Self {
        Self { address, nbytes, device, read_only }
    }
}

#[pymethods]
impl PyDataPtrInfo {
    fn __repr__(&self) -> String {
        let Self { address, nbytes, device, read_only } = self;
        let access = if *read_only { " read-only" } else { "" };
        format!("<DataPtrInfo {address:#x} nbytes={nbytes} {device}{access}>")
    }
}
