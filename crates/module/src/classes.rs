//! The classes that take one another as arguments. The methods of each are in a file of their own.

use std::sync::Weak;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rtorchptr::{
    AllocatorRef, DataPtr, GeneratorPtr, StoragePtr, TensorPtr, WeakStoragePtr, WeakTensorPtr,
};

use crate::slot::Slot;

macro_rules! handles {
    ($($(#[$doc:meta])* $class:ident($pointer:ty) as $name:literal;)*) => {$(
        $(#[$doc])*
        #[pyclass(name = $name, module = "rtorchptr", frozen, weakref)]
        pub(super) struct $class {
            pub(super) slot: Slot<$pointer>,
            /// The address of the object, which is its identity. It can be read after `close`.
            #[pyo3(get)]
            pub(super) address: usize,
        }

        impl From<$pointer> for $class {
            fn from(pointer: $pointer) -> Self {
                Self { address: pointer.address(), slot: Slot::new(pointer) }
            }
        }
    )*};
}

handles! {
    /// A strong reference to a tensor. Handles compare and hash by identity.
    ///
    /// >>> t = torch.ones(2, 3)
    /// >>> with rp.TensorPtr(t) as handle:
    /// ...     handle.shape, handle.use_count, handle.tensor() is t
    /// ((2, 3), 2, True)
    PyTensorPtr(TensorPtr) as "TensorPtr";

    /// A reference that keeps a tensor's identity but not its memory.
    ///
    /// >>> weak = rp.WeakTensorPtr(torch.ones(3))
    /// >>> weak.expired, weak.lock()
    /// (True, None)
    PyWeakTensorPtr(WeakTensorPtr) as "WeakTensorPtr";

    /// A strong reference to a storage, or to the one that a tensor has now.
    ///
    /// >>> t = torch.ones(4)
    /// >>> rp.StoragePtr(t) == rp.StoragePtr(t[2:]), rp.StoragePtr(t).nbytes
    /// (True, 16)
    PyStoragePtr(StoragePtr) as "StoragePtr";

    /// A reference that keeps a storage's identity but not its memory.
    PyWeakStoragePtr(WeakStoragePtr) as "WeakStoragePtr";

    /// A strong reference to the generator inside a `torch.Generator`.
    ///
    /// >>> first, second = torch.Generator().manual_seed(1), torch.Generator()
    /// >>> rp.GeneratorPtr(second).set_state(rp.GeneratorPtr(first).get_state())
    /// >>> torch.rand(1, generator=first) == torch.rand(1, generator=second)
    /// tensor([True])
    PyGeneratorPtr(GeneratorPtr) as "GeneratorPtr";
}

/// The sole owner of some contiguous bytes: anything that `wrap` takes, or nothing.
///
/// `on_free` is called once, with no arguments, after they have been let go.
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

/// A tensor that is borrowed, owned, or absent.
///
/// A borrow adds nothing to `use_count`. It cannot outlive its source, because it keeps that Python
/// object alive, and a borrow of a handle ends when the handle is closed.
///
/// >>> handle = rp.TensorPtr(torch.ones(2))
/// >>> borrow = rp.MaybeOwned.borrowed(handle)
/// >>> borrow.is_borrowed, handle.use_count
/// (True, 2)
#[pyclass(name = "MaybeOwned", module = "rtorchptr", frozen, weakref)]
pub(super) struct PyMaybeOwned {
    /// A `torch.Tensor` or a `TensorPtr`: the source of a borrow, or else a handle of our own.
    pub(super) slot: Slot<Option<Py<PyAny>>>,
    pub(super) borrowed: bool,
}

impl PyMaybeOwned {
    pub(super) fn source<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let source = self.slot.with(|source| source.as_ref().map(|source| source.bind(py).clone()));
        source?.ok_or_else(|| PyValueError::new_err("this MaybeOwned is empty"))
    }
}

/// A source of memory for storages.
///
/// `allocate(nbytes)` returns a `DataPtr`, or anything that one can be made from: at least that many
/// writable bytes, aligned to 16. It is kept for the rest of the process, so make it once.
///
/// >>> import mmap
/// >>> pages = rp.Allocator(lambda nbytes: mmap.mmap(-1, max(nbytes, 1)))
/// >>> rp.StoragePtr.allocate(3, pages).untyped_storage().resize_(5).tolist()
/// [0, 0, 0, 0, 0]
#[pyclass(name = "Allocator", module = "rtorchptr", frozen, eq, hash)]
#[derive(PartialEq, Hash)]
pub(super) struct PyAllocator(pub(super) AllocatorRef);
