//! `StoragePtr` and `WeakStoragePtr`.

use std::ops::Bound::{self as End, Excluded, Included, Unbounded};
use std::os::fd::IntoRawFd;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;
use pyo3::{PyTraverseError, PyVisit};
use rtorchptr::__private::{Int, storage_region, warn_of_copy_on_write};
use rtorchptr::{AllocatorRef, Device, StoragePtr};

use crate::arguments::{AnyStorage, bytes_of};
use crate::classes::{PyAllocator, PyDataPtr, PyStoragePtr, PyWeakStoragePtr};
use crate::data_ptr::PyDataPtrInfo;
use crate::handle::{handle, traverse, weak_handle};
use crate::view::memoryview;

handle! {
    PyStoragePtr {
        #[new]
        #[pyo3(signature = (source, /))]
        fn new(source: AnyStorage) -> Self {
            source.0.into()
        }

        /// A new storage that takes the bytes over, which closes `data_ptr`.
        #[staticmethod]
        fn from_data_ptr(py: Python<'_>, data_ptr: &PyDataPtr) -> PyResult<Self> {
            if data_ptr.slot.with(|bytes| bytes.is_read_only())? {
                warn_of_copy_on_write(py)?;
            }
            Ok(StoragePtr::from_data_ptr(data_ptr.slot.take()?).into())
        }

        /// A new storage from `allocator`, by default the CPU's. Its bytes may be uninitialised.
        #[staticmethod]
        #[pyo3(signature = (nbytes, allocator=None, *, resizable=true))]
        fn allocate(nbytes: Int, allocator: Option<&PyAllocator>, resizable: bool) -> PyResult<Self> {
            let allocator = allocator.map_or_else(|| AllocatorRef::of(Device::CPU), |it| Ok(it.0))?;
            Ok(StoragePtr::allocate(nbytes.unsigned("nbytes")?, allocator, resizable)?.into())
        }

        /// `nbytes` zeros in memory that `torch.multiprocessing` sends by descriptor.
        #[staticmethod]
        fn new_shared(nbytes: Int) -> PyResult<Self> {
            Ok(StoragePtr::new_shared(nbytes.unsigned("nbytes")?)?.into())
        }

        /// A new descriptor for the memory of a shared storage. The caller closes it.
        fn dup_fd(&self) -> PyResult<i32> {
            Ok(self.slot.get()?.dup_fd()?.into_raw_fd())
        }

        /// Sets `nbytes` bytes from `offset`, or all that follow it, to `value`.
        #[pyo3(
            signature = (value, offset=Int(0), nbytes=None),
            text_signature = "($self, value, offset=0, nbytes=None)"
        )]
        fn fill(&self, py: Python<'_>, value: Int, offset: Int, nbytes: Option<Int>) -> PyResult<()> {
            let not_a_byte = |_| PyValueError::new_err(format!("{} is not a byte", value.0));
            let value = value.0.try_into().map_err(not_a_byte)?;
            let (storage, range) = (self.slot.get()?, range(offset, nbytes)?);
            Ok(py.detach(|| storage.fill(range, value))?)
        }

        /// As `fill`, with 0.
        #[pyo3(signature = (offset=Int(0), nbytes=None), text_signature = "($self, offset=0, nbytes=None)")]
        fn zero(&self, py: Python<'_>, offset: Int, nbytes: Option<Int>) -> PyResult<()> {
            self.fill(py, Int(0), offset, nbytes)
        }

        /// Copies all of `source`, a storage or any contiguous bytes, to `offset`. They may overlap.
        #[pyo3(signature = (source, offset=Int(0)), text_signature = "($self, source, offset=0)")]
        fn copy_from(&self, py: Python<'_>, source: &Bound<'_, PyAny>, offset: Int) -> PyResult<()> {
            let (storage, source, offset) = (self.slot.get()?, bytes_of(source)?, offset.unsigned("offset")?);
            Ok(py.detach(|| storage.copy_from(offset, &source, ..))?)
        }

        /// -1, 0 or 1, as these bytes sort before, with or after those of `other`.
        fn compare(&self, py: Python<'_>, other: &Bound<'_, PyAny>) -> PyResult<i8> {
            let (storage, other) = (self.slot.get()?, bytes_of(other)?);
            Ok(py.detach(|| storage.compare(&other))? as i8)
        }

        /// A view of the bytes that the storage has now. See `to_memoryview`.
        #[pyo3(signature = (offset=Int(0), nbytes=None), text_signature = "($self, offset=0, nbytes=None)")]
        fn memoryview<'py>(
            &self,
            py: Python<'py>,
            offset: Int,
            nbytes: Option<Int>,
        ) -> PyResult<Bound<'py, PyMemoryView>> {
            memoryview(py, storage_region(&*self.slot.get()?, range(offset, nbytes)?)?)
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
            traverse(&self.slot, visit)
        }
    }
}

weak_handle! {
    PyWeakStoragePtr, PyStoragePtr, AnyStorage
}

fn range(offset: Int, nbytes: Option<Int>) -> PyResult<(End<usize>, End<usize>)> {
    let start = offset.unsigned("offset")?;
    let nbytes = nbytes.map(|nbytes| nbytes.unsigned("nbytes")).transpose()?;
    Ok((Included(start), nbytes.map_or(Unbounded, |nbytes| Excluded(start + nbytes))))
}
