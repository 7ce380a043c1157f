//! Memory that a Python object lends, together with what keeps it there.

#![expect(unsafe_code)]

use std::ops::Range;

use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use rtorchptr_types::Access;
use rtorchptr_types::guard::Wanted;
use smallvec::SmallVec;

use super::arrow::structs::Array;
use super::export::Export;
use super::items::{Strides, addresses};
use crate::access::device_share::DeviceShare;
use crate::access::keep_alive::KeepAlive;
use crate::access::loan::Loan;
use crate::cuda::Stream;
use crate::cuda::device_use::DeviceUse;
use crate::ptr::cow;
use crate::runtime::gil;
use crate::{DType, DataPtr, Device, Dims, Error, Geometry, Result, StoragePtr, TensorPtr};

/// Some items in memory.
///
/// # Invariants
/// There is a stride for each size. The items that they describe are valid while `owners` lives, on
/// the device of `stream` or else on the host, for writing too unless `read_only`.
#[allow(missing_debug_implementations, reason = "it is only ever passed on")]
pub struct Source {
    /// The first item.
    pub(super) data: *mut u8,
    pub(super) shape: Dims,
    pub(super) strides: Strides,
    pub(super) itemsize: usize,
    /// Or what the source calls a type of plain bytes that torch has no dtype for.
    pub(super) dtype: Result<DType, String>,
    pub(super) read_only: bool,
    /// For device memory, the stream on which it is ready.
    pub(super) stream: Option<Stream>,
    pub(super) owners: SmallVec<[Owner; 1]>,
}

/// Something that keeps a source's memory in place. It is dropped with the GIL held.
#[expect(dead_code, reason = "most are only ever dropped")]
pub(super) enum Owner {
    Object(Reference),
    Export(Export),
    KeepAlive(Box<KeepAlive>),
    Managed(Box<DataPtr>),
    Arrow(Box<Array>),
    Device(Box<DeviceShare>),
}

/// A reference to an object, which is dropped with the GIL held but without telling PyO3 so.
pub(super) struct Reference(*mut ffi::PyObject);

// SAFETY: the GIL guards it, on whichever thread.
unsafe impl Send for Reference {}

impl Reference {
    pub(super) fn to<T>(object: &Bound<'_, T>) -> Self {
        Self(object.clone().into_ptr())
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        // SAFETY: we own it, and hold the GIL.
        unsafe { ffi::Py_DECREF(self.0) }
    }
}

impl Source {
    /// Whether its memory must not be written to.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    #[inline]
    pub(super) fn dtype(&self) -> PyResult<DType> {
        self.dtype.as_ref().copied().map_err(|name| {
            PyTypeError::new_err(format!(
                "torch has no dtype for {name}. Pass dtype= to reinterpret its bytes"
            ))
        })
    }

    fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size and the stride of each dimension.
    pub(super) fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The source's own shape and strides, for a dtype of the size of its items.
    #[inline]
    pub(super) fn geometry(&self, dtype: DType) -> PyResult<Geometry> {
        let (mut strides, shift) = (self.shape.clone(), dtype.size().trailing_zeros());
        for (slot, (size, stride)) in strides.iter_mut().zip(self.dims()) {
            *slot = match usize::try_from(stride) {
                Ok(stride) if stride.trailing_zeros() >= shift => stride >> shift,
                // No step is ever taken along this dimension.
                _ if size == 1 || self.is_empty() => 1,
                Ok(_) => {
                    let fault = format!("are not multiples of the size of {dtype}");
                    return Err(self.bad_strides(&fault));
                }
                Err(_) => return Err(self.bad_strides("are negative, which a tensor's cannot be")),
            };
        }
        Ok(Geometry::new(dtype, self.shape.clone(), strides)?)
    }

    /// The number of bytes, if they are one row-major run.
    pub(super) fn contiguous_len(&self) -> PyResult<usize> {
        if self.is_empty() {
            return Ok(0);
        }
        self.dims().rev().try_fold(self.itemsize, |inner, (size, stride)| {
            if size > 1 && stride < 0 {
                return Err(self.bad_strides("are negative, which a tensor's cannot be"));
            }
            if size > 1 && stride as usize != inner {
                return Err(
                    self.bad_strides("are not contiguous, so the bytes cannot be taken as one run")
                );
            }
            let bytes = inner.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize);
            Ok(bytes.ok_or_else(|| Error::Overflow { shape: self.shape.clone() })?)
        })
    }

    #[cold]
    fn bad_strides(&self, fault: &str) -> PyErr {
        PyValueError::new_err(format!(
            "the source's strides, {:?} bytes, {fault}. Copy it first, as wrap(obj, copy=None) does",
            self.strides
        ))
    }

    /// Hands over all the bytes, if they are one row-major run.
    pub fn into_contiguous(self) -> PyResult<DataPtr> {
        let nbytes = self.contiguous_len()?;
        Ok(self.into_data_ptr(0..nbytes)?)
    }

    /// Borrows the items of `object`, which this describes, for a guard.
    pub(in crate::python) fn into_loan(
        self,
        object: &Bound<'_, PyAny>,
        wanted: Wanted,
    ) -> PyResult<Loan> {
        if self.read_only && wanted.access == Access::Write {
            return Err(PyBufferError::new_err(format!(
                "expected memory to write to, but this {} is read-only",
                object.get_type().name()?.to_str()?
            )));
        }
        let geometry = self.geometry(self.dtype()?)?;
        wanted.check(geometry.dtype(), &geometry.by_ref())?;
        let displacement = self.owners.iter().find_map(|owner| match owner {
            Owner::KeepAlive(base) => Some(base.address.wrapping_sub(base.data.addr())),
            _ => None,
        });
        let bytes = self.into_owner(geometry.byte_range());
        let bytes = KeepAlive::owning(bytes, displacement.unwrap_or(0))?;
        Ok(Loan::over(bytes, &geometry, wanted.access)?)
    }

    /// A storage over all the bytes, with no copy on write.
    ///
    /// # Safety
    /// Nothing writes to it, and no stream still reads it when it is dropped.
    pub unsafe fn into_storage_to_read(self) -> PyResult<StoragePtr> {
        let nbytes = self.contiguous_len()?;
        let bytes = self.into_owner(0..nbytes);
        // SAFETY: this drops only the read-only mark, and the caller says that nothing will write.
        Ok(StoragePtr::from_data_ptr(unsafe { DataPtr::from_ffi(bytes.into_ffi(), nbytes) }))
    }

    /// A tensor whose `geometry` starts `offset` bytes after the first item.
    ///
    /// # Panics
    /// If it reaches beyond the items.
    #[inline]
    pub(super) fn into_tensor(self, offset: usize, geometry: Geometry) -> Result<TensorPtr> {
        // Over torch's own storage, autograd and NCCL can still record their streams.
        if let [Owner::Device(share)] = &self.owners[..]
            && let DeviceShare { storage, offset: first, .. } = &**share
            && storage.is_resizable()
        {
            let (start, size) = (first + offset, geometry.dtype().size());
            if !start.is_multiple_of(size) {
                let address = self.data.addr() + offset;
                return Err(Error::Misaligned { address, dtype: geometry.dtype() });
            }
            return TensorPtr::from_storage(storage.clone(), &geometry.with_offset(start / size)?);
        }
        let bytes = self.into_data_ptr(offset..offset + geometry.byte_range().end)?;
        TensorPtr::from_data_ptr(bytes, &geometry)
    }

    /// Hands over `bytes`, which count from the first item.
    ///
    /// # Panics
    /// If they reach beyond the items.
    #[inline]
    fn into_owner(self, bytes: Range<usize>) -> DataPtr {
        assert!(bytes.is_empty() || self.data.addr() + bytes.end <= self.addresses().end);
        let data = self.data.wrapping_add(bytes.start);
        let device = self.stream.map_or(Device::CPU, Stream::device);
        // SAFETY: by the invariant, and the assertion. Owners are dropped with the GIL held.
        let owner =
            unsafe { DataPtr::from_foreign(data, bytes.len(), device, self.owners) }.without_pyo3();
        if self.read_only { owner.read_only() } else { owner }
    }

    /// As [`into_owner`](Self::into_owner), for bytes that streams may come to use.
    #[inline]
    fn into_data_ptr(self, bytes: Range<usize>) -> Result<DataPtr> {
        let (stream, owner) = (self.stream, self.into_owner(bytes));
        cow::check_supported(&owner)?;
        match stream {
            Some(stream) => owner.used_on(stream),
            None => DeviceUse::if_pinned(&owner).hand_over(owner, gil::check_signals),
        }
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        addresses(self.data.addr(), self.dims(), self.itemsize)
    }
}
