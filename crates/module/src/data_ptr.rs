//! `DataPtr`, and the snapshot of a storage's.

#![expect(unsafe_code)]

use std::mem;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use rtorchptr::__private::{DeviceUse, with_callback};
use rtorchptr::{DataPtr, DataPtrInfo, Device};

use crate::arguments::{callable, source_of};
use crate::classes::PyDataPtr;
use crate::slot::closable;

closable! {
    PyDataPtr {
        #[new]
        #[pyo3(signature = (obj=None, *, on_free=None))]
        fn new(obj: Option<&Bound<'_, PyAny>>, on_free: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
            let bytes = obj.map(|obj| source_of(obj)?.into_contiguous()).transpose()?;
            let new = Self::from(bytes.unwrap_or_default());
            on_free.map(|callback| new.on_free(callback)).transpose()?;
            Ok(new)
        }

        /// Adds a callback, to be called after those that it has already. They wait for the
        /// streams that use device or pinned memory.
        fn on_free(&self, callback: Bound<'_, PyAny>) -> PyResult<()> {
            let (py, callable) = (callback.py(), Arc::new(callable(callback)?));
            let device_use = DeviceUse::of(self.device()?, self.address()?);
            self.callbacks.with(|callbacks| callbacks.push(Arc::downgrade(&callable)))?;
            self.slot.with(|bytes| *bytes = device_use.order(with_callback(mem::take(bytes), deleter(callable))))?;
            device_use.wait_for_room(|| py.check_signals())
        }

        /// Lets go of the bytes and leaves this empty, but not closed.
        fn clear(&self) -> PyResult<()> {
            let take = |bytes: &mut DataPtr| {
                let taken = mem::take(bytes);
                // SAFETY: it is empty, so there is no address to be valid there.
                unsafe { bytes.set_device(taken.device()) };
                taken
            };
            self.slot.with(take).map(drop)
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

        fn __repr__(&self) -> String {
            let open = |bytes: &mut DataPtr| {
                format!("{:#x} nbytes={} {}", bytes.address(), bytes.nbytes(), bytes.device())
            };
            format!("<DataPtr {}>", self.slot.if_open(open).as_deref().unwrap_or("closed"))
        }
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
    fn from(DataPtrInfo { address, nbytes, device, read_only, .. }: DataPtrInfo) -> Self {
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
