//! `TensorPtr` and `WeakTensorPtr`.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::arguments::{AnyStorage, AnyTensor, Int, Ints};
use super::handle::{handle, traverse, weak_handle};
use super::maybe_owned::PyMaybeOwned;
use super::storage::PyStoragePtr;
use crate::ffi::tensor::tensor_pyobject;
use crate::{DType, Device, Dims, Geometry, Layout, MaybeOwned, TensorPtr, WeakTensorPtr};

handle! {
    /// A strong reference to a tensor. Handles compare and hash by identity.
    ///
    /// >>> t = torch.ones(2, 3)
    /// >>> with rp.TensorPtr(t) as handle:
    /// ...     handle.shape, handle.use_count, handle.tensor() is t
    /// ((2, 3), 2, True)
    PyTensorPtr(TensorPtr) as "TensorPtr" {
        #[new]
        #[pyo3(signature = (tensor, /))]
        fn new(tensor: AnyTensor) -> Self {
            tensor.0.into()
        }

        /// A new tensor over `storage`. `strides` and `storage_offset` count elements.
        #[staticmethod]
        #[pyo3(
            signature = (storage, dtype, shape, *, strides=None, storage_offset=Int(0)),
            text_signature = "(storage, dtype, shape, *, strides=None, storage_offset=0)"
        )]
        fn from_storage(
            storage: AnyStorage,
            dtype: DType,
            shape: Ints,
            strides: Option<Ints>,
            storage_offset: Int,
        ) -> PyResult<Self> {
            let shape = shape.unsigned("a size")?;
            let geometry = match strides {
                None => Geometry::contiguous(dtype, &shape),
                Some(strides) => Geometry::new(dtype, shape, strides.unsigned("a stride")?),
            };
            let geometry = geometry?.with_offset(storage_offset.unsigned("storage_offset")?)?;
            Ok(TensorPtr::from_storage(storage.0, &geometry)?.into())
        }

        /// The tensor's one `torch.Tensor`.
        fn tensor(&self) -> PyResult<TensorPtr> {
            self.slot.get()
        }

        /// A handle to the storage that the tensor has now.
        fn storage(&self) -> PyResult<PyStoragePtr> {
            Ok(self.slot.get()?.storage()?.into())
        }

        /// A weak reference to the same tensor.
        fn weak(&self) -> PyResult<PyWeakTensorPtr> {
            self.slot.with(|tensor| tensor.downgrade().into())
        }

        /// This tensor, borrowed, if it is contiguous. Otherwise a contiguous copy, owned.
        fn expect_contiguous(this: Bound<'_, Self>) -> PyResult<PyMaybeOwned> {
            match this.get().slot.get()?.expect_contiguous()? {
                MaybeOwned::Borrowed(_) => PyMaybeOwned::borrowed(this.into_any()),
                MaybeOwned::Owned(copy) => PyMaybeOwned::owned(this.py(), AnyTensor(copy)),
            }
        }

        /// Whether this is the only strong reference.
        #[getter]
        fn unique(&self) -> PyResult<bool> {
            self.slot.with(|tensor| tensor.is_unique())
        }

        /// The address of the first element. Unlike `data_ptr()`, it never copies read-only memory.
        #[getter]
        fn data_address(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.data_address()?)
        }

        #[getter]
        fn shape(&self) -> PyResult<Dims> {
            Ok(self.slot.get()?.sizes()?)
        }

        /// In elements.
        #[getter]
        fn strides(&self) -> PyResult<Dims> {
            Ok(self.slot.get()?.strides()?)
        }

        /// In elements.
        #[getter]
        fn storage_offset(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.storage_offset()?)
        }

        #[getter]
        fn ndim(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.dim()?)
        }

        #[getter]
        fn numel(&self) -> PyResult<usize> {
            Ok(self.slot.get()?.numel()?)
        }

        #[getter]
        fn dtype(&self) -> PyResult<DType> {
            Ok(self.slot.get()?.dtype()?)
        }

        #[getter]
        fn device(&self) -> PyResult<Device> {
            Ok(self.slot.get()?.device()?)
        }

        #[getter]
        fn layout(&self) -> PyResult<Layout> {
            Ok(self.slot.get()?.layout()?)
        }

        #[getter]
        fn is_contiguous(&self) -> PyResult<bool> {
            Ok(self.slot.get()?.is_contiguous()?)
        }

        #[getter]
        fn requires_grad(&self) -> PyResult<bool> {
            Ok(self.slot.get()?.requires_grad())
        }

        /// How many times the tensor or a view of it has been changed in place.
        #[getter]
        fn version(&self) -> PyResult<u32> {
            Ok(self.slot.get()?.version()?)
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            traverse(&self.slot, tensor_pyobject, visit)
        }
    }
}

weak_handle! {
    /// A reference that keeps a tensor's identity but not its memory.
    ///
    /// >>> weak = rp.WeakTensorPtr(torch.ones(3))
    /// >>> weak.expired, weak.lock()
    /// (True, None)
    PyWeakTensorPtr(WeakTensorPtr) as "WeakTensorPtr", PyTensorPtr, AnyTensor
}
