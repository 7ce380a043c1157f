//! `StoragePtr` and `WeakStoragePtr`.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::arguments::AnyStorage;
use super::data_ptr::{PyDataPtr, PyDataPtrInfo};
use super::handle::{handle, traverse, weak_handle};
use super::wrap::warn_if_unguarded;
use crate::ffi::storage::storage_pyobject;
use crate::{Device, StoragePtr, WeakStoragePtr};

handle! {
    /// A strong reference to a storage, or to the one that a tensor has now.
    ///
    /// >>> t = torch.ones(4)
    /// >>> rp.StoragePtr(t) == rp.StoragePtr(t[2:]), rp.StoragePtr(t).nbytes
    /// (True, 16)
    PyStoragePtr(StoragePtr) as "StoragePtr" {
        #[new]
        #[pyo3(signature = (source, /))]
        fn new(source: AnyStorage) -> Self {
            source.0.into()
        }

        /// A new storage that takes the bytes over, which closes `data_ptr`.
        #[staticmethod]
        fn from_data_ptr(py: Python<'_>, data_ptr: &PyDataPtr) -> PyResult<Self> {
            if data_ptr.slot.with(|bytes| bytes.is_read_only())? {
                warn_if_unguarded(py)?;
            }
            Ok(StoragePtr::from_data_ptr(data_ptr.slot.take()?).into())
        }

        /// The storage's one `torch.UntypedStorage`.
        fn untyped_storage(&self) -> PyResult<StoragePtr> {
            self.slot.get()
        }

        /// A weak reference to the same storage.
        fn weak(&self) -> PyResult<PyWeakStoragePtr> {
            self.slot.with(|storage| storage.downgrade().into())
        }

        /// Whether this is the only strong reference.
        #[getter]
        fn unique(&self) -> PyResult<bool> {
            self.slot.with(|storage| storage.is_unique())
        }

        /// What the storage's `DataPtr` is now.
        #[getter]
        fn data_ptr(&self) -> PyResult<PyDataPtrInfo> {
            Ok(self.slot.get()?.data_ptr()?.into())
        }

        /// The address of the bytes. Unlike torch's `data_ptr()`, it never copies read-only memory.
        #[getter]
        fn data_address(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.data_ptr()?.address)
        }

        #[getter]
        fn nbytes(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.nbytes()?)
        }

        #[getter]
        fn device(&self) -> PyResult<Device> {
            Ok(self.slot.get()?.device())
        }

        #[getter]
        fn resizable(&self) -> PyResult<bool> {
            Ok(self.slot.get()?.is_resizable())
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            traverse(&self.slot, storage_pyobject, visit)
        }
    }
}

weak_handle! {
    /// A reference that keeps a storage's identity but not its memory.
    PyWeakStoragePtr(WeakStoragePtr) as "WeakStoragePtr", PyStoragePtr, AnyStorage
}
