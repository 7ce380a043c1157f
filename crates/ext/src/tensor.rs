//! The strong pointer.

#![expect(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use bytes::Bytes;
use pyo3::prelude::*;
use rtorchptr_types::Access;
use rtorchptr_types::abi::{self as records, Memory, Status, Subject, property};

use crate::queries::{Tensor, queries};
use crate::{
    DType, Device, Dims, Element, Geometry, Item, Layout, ReadGuard, Result, WriteGuard, table,
};

/// A strong reference to a tensor, which can go to any thread. It is an argument or the result of a
/// `#[pyfunction]`. Comparing, ordering and hashing go by identity.
///
/// Cloning and dropping never wait for the GIL. A drop that could need it, on a thread that does not
/// hold it, is deferred: see [`flush`](crate::flush).
///
/// # Invariants
/// It owns one strong reference, which came from the table.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorPtr(pub(crate) NonNull<records::Tensor>);

// SAFETY: the table takes a handle on any thread.
unsafe impl Send for TensorPtr {}
// SAFETY: as for `Send`.
unsafe impl Sync for TensorPtr {}

impl TensorPtr {
    /// # Safety
    /// `entry` gives the status of one whose result is a strong reference.
    #[inline]
    pub(crate) unsafe fn given_by(
        entry: impl FnOnce(*mut *mut records::Tensor) -> Status,
    ) -> Result<Self> {
        // SAFETY: the caller's promise, and a result is not null.
        Ok(Self(unsafe { NonNull::new_unchecked(table::give(entry)?) }))
    }

    #[inline]
    pub(crate) fn retain(tensor: Tensor<'_>) -> Result<Self> {
        // SAFETY: by `Tensor`'s invariant.
        unsafe { Self::given_by(|out| (table::found().retain)(tensor.0, out)) }
    }

    #[inline]
    pub(crate) fn tensor(&self) -> Tensor<'_> {
        // SAFETY: `self` owns a strong reference for as long as the result borrows it (fact 2).
        unsafe { Tensor::new(Subject { handle: self.0.as_ptr(), object: null_mut() }) }
    }

    fn into_raw(self) -> *mut records::Tensor {
        ManuallyDrop::new(self).0.as_ptr()
    }

    /// A contiguous tensor of zeros, as `torch.zeros` would make it.
    ///
    /// # Errors
    /// If the size overflows or cannot be allocated, the dtype is quantized, or there is no such device.
    pub fn zeros(dtype: DType, shape: &[usize], device: Device) -> Result<Self> {
        Self::allocate(dtype, shape, device, true)
    }

    /// As [`zeros`](Self::zeros), but not initialised.
    ///
    /// # Safety
    /// Every element is written before it is read, and before a guard is taken.
    pub unsafe fn empty(dtype: DType, shape: &[usize], device: Device) -> Result<Self> {
        Self::allocate(dtype, shape, device, false)
    }

    fn allocate(dtype: DType, shape: &[usize], device: Device, zeroed: bool) -> Result<Self> {
        let (allocate, geometry) = (table::get()?.allocate, Geometry::contiguous(dtype, shape)?);
        // SAFETY: by `Device`'s invariant.
        unsafe { Self::given_by(|out| allocate(&geometry.by_ref(), device.0, zeroed, out)) }
    }

    /// The number of strong references. A Python object holds one of them.
    pub fn use_count(&self) -> usize {
        // SAFETY: `self` owns a strong reference, which keeps the counts.
        unsafe { (table::found().counts)(self.0.as_ptr()) }.strong
    }

    /// The number of weak references, plus one that the strong references share.
    pub fn weak_use_count(&self) -> usize {
        // SAFETY: `self` owns a strong reference, which keeps the counts.
        unsafe { (table::found().counts)(self.0.as_ptr()) }.weak
    }

    /// The address of the tensor, as its identity. It is `_cdata` in Python.
    pub fn address(&self) -> usize {
        self.0.addr().get()
    }

    queries!();

    /// The bytes of the elements, in row-major order. Nothing can change them afterwards.
    ///
    /// They are not copied if the tensor is contiguous and nobody else can reach its memory, as with
    /// a model's fresh output. To find that out, this may wait for the GIL.
    ///
    /// # Errors
    /// As for [`to_vec`](Self::to_vec).
    pub fn into_bytes(self) -> Result<Bytes> {
        // SAFETY: the entry takes our reference.
        let memory =
            unsafe { table::give(|out| (table::found().into_bytes)(self.into_raw(), out)) };
        Ok(Bytes::from_owner(Given(memory?)))
    }
}

/// What `into_bytes` gave.
struct Given(Memory);

// SAFETY: by the table's rules it may be freed on any thread.
unsafe impl Send for Given {}

impl AsRef<[u8]> for Given {
    fn as_ref(&self) -> &[u8] {
        match self.0.nbytes {
            0 => &[],
            // SAFETY: by the table's rules they are on the host, and never change.
            nbytes => unsafe { std::slice::from_raw_parts(self.0.data, nbytes) },
        }
    }
}

impl Drop for Given {
    fn drop(&mut self) {
        // SAFETY: we own that call.
        unsafe { (self.0.free)(self.0.context) }
    }
}

impl Clone for TensorPtr {
    #[inline]
    fn clone(&self) -> Self {
        Self::retain(self.tensor()).expect("a handle can always be retained")
    }
}

impl Drop for TensorPtr {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` owns the strong reference that this gives up.
        unsafe { (table::found().release)(self.0.as_ptr()) }
    }
}

impl fmt::Debug for TensorPtr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tensor");
        fields.field("address", &self.0);
        if let (Ok(dtype), Ok(sizes)) = (self.dtype(), self.sizes()) {
            fields.field("dtype", &dtype).field("sizes", &sizes);
        }
        fields.finish_non_exhaustive()
    }
}

/// The tensor's one Python object, made if it has none yet.
impl<'py> IntoPyObject<'py> for TensorPtr {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        // SAFETY: we are attached. The entry takes our reference, and gives one of Python's.
        unsafe {
            let object = table::give(|out| (table::found().into_python)(self.into_raw(), out))?;
            Ok(Bound::from_owned_ptr(py, object.cast()))
        }
    }
}

impl<'py> IntoPyObject<'py> for &TensorPtr {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.clone().into_pyobject(py)
    }
}
