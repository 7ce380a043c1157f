//! `TensorPtr` and `WeakTensorPtr`.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use rtorchptr::__private::{Int, Ints};
use rtorchptr::{DType, Device, Dims, Geometry, Layout, MaybeOwned, TensorPtr};

use crate::arguments::{AnyStorage, AnyTensor};
use crate::classes::{PyMaybeOwned, PyStoragePtr, PyTensorPtr, PyWeakTensorPtr};
use crate::handle::{handle, traverse, weak_handle};

handle! {
    PyTensorPtr {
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
                Some(strides) => Geometry::strided(dtype, &shape, &strides.unsigned("a stride")?),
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

        /// Makes this tensor lie over the elements of `source`, keeping its own shape. Both must be
        /// contiguous, with the same dtype, device and number of elements.
        fn share_data(&self, source: AnyTensor) -> PyResult<()> {
            Ok(self.slot.get()?.share_data(&source.0)?)
        }

        /// Sets whether autograd records operations on this leaf.
        fn set_requires_grad(&self, requires_grad: bool) -> PyResult<()> {
            Ok(self.slot.get()?.set_requires_grad(requires_grad)?)
        }

        /// A new tensor over the same elements, whose gradient goes wherever `target`'s would.
        fn with_gradient_edge(&self, target: AnyTensor) -> PyResult<Self> {
            Ok(self.slot.get()?.with_gradient_edge(&target.0)?.into())
        }

        /// The parts of a nested tensor of the strided layout.
        fn nested(&self) -> PyResult<PyNested> {
            let tensor = self.slot.get()?;
            tensor.as_nested()?;
            Ok(PyNested(tensor))
        }

        /// The name of each dimension. Raises `NotImplementedError` from torch 2.13.
        fn names(&self) -> PyResult<Vec<Option<String>>> {
            Ok(self.slot.get()?.names()?)
        }

        /// Names the dimensions, or checks the names that they have. `validate_names` also refuses
        /// duplicates. Raises `NotImplementedError` from torch 2.13.
        #[pyo3(signature = (names, validate_names=false))]
        fn propagate_names(&self, names: Vec<Option<String>>, validate_names: bool) -> PyResult<()> {
            let names: Vec<_> = names.iter().map(Option::as_deref).collect();
            Ok(self.slot.get()?.propagate_names(&names, validate_names)?)
        }

        /// As `propagate_names`, but does nothing if there are no `names`.
        #[pyo3(signature = (names, validate_names=false))]
        fn propagate_names_if_nonempty(
            &self,
            names: Vec<Option<String>>,
            validate_names: bool,
        ) -> PyResult<()> {
            let names: Vec<_> = names.iter().map(Option::as_deref).collect();
            Ok(self.slot.get()?.propagate_names_if_nonempty(&names, validate_names)?)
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
            traverse(&self.slot, visit)
        }
    }
}

weak_handle! {
    PyWeakTensorPtr, PyTensorPtr, AnyTensor
}

/// The parts of a nested tensor. `buffer` shares its storage; the others are copies.
#[pyclass(name = "Nested", module = "rtorchptr", frozen)]
pub(super) struct PyNested(TensorPtr);

#[pymethods]
impl PyNested {
    #[getter]
    fn buffer(&self) -> PyResult<TensorPtr> {
        Ok(self.0.as_nested()?.buffer()?)
    }

    #[getter]
    fn sizes(&self) -> PyResult<TensorPtr> {
        Ok(self.0.as_nested()?.sizes()?)
    }

    #[getter]
    fn strides(&self) -> PyResult<TensorPtr> {
        Ok(self.0.as_nested()?.strides()?)
    }

    #[getter]
    fn offsets(&self) -> PyResult<TensorPtr> {
        Ok(self.0.as_nested()?.offsets()?)
    }
}
