//! Memory that a Python object lends, by whichever protocol, together with what keeps it there.

mod arrow;
mod buffer;
mod cuda_array;
mod dlpack;
mod lenders;
mod ndarray;

use std::ops::Range;

use numpy::PyUntypedArray;
use pyo3::exceptions::{PyRuntimeError, PySystemExit, PyTypeError, PyValueError};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::arguments::{AnyTensor, is_tensor};
use crate::cuda::Stream;
use crate::ptr::claim::Access;
use crate::ptr::lease::Lease;
use crate::ptr::{cow, gil};
use crate::python::error::expected;
use crate::tensor::region::Dense;
use crate::{DType, DataPtr, Device, Dims, Error, Geometry, Result, StoragePtr, TensorPtr};

/// In bytes.
type Strides = SmallVec<[isize; 5]>;

/// # Invariants
/// There is a stride for each size. The items that they describe are valid while `holds` lives, on
/// the device of `stream` or else on the host, for writing too unless `read_only`.
pub(super) struct Source {
    /// The first item.
    pub(super) data: *mut u8,
    pub(super) shape: Dims,
    strides: Strides,
    pub(super) itemsize: usize,
    /// Or what the source calls a type of plain bytes that torch has no dtype for.
    dtype: Result<DType, String>,
    pub(super) read_only: bool,
    /// For device memory, the stream on which it is ready.
    stream: Option<Stream>,
    holds: SmallVec<[Hold; 1]>,
}

/// Something that keeps a source's memory in place. It is dropped with the GIL held.
#[expect(dead_code, reason = "most are only ever dropped")]
enum Hold {
    Object(Py<PyAny>),
    Export(buffer::Export),
    Lease(Box<Lease>),
    Managed(Box<DataPtr>),
    Arrow(Box<arrow::Array>),
    /// On a device, with the offset of the first item in bytes.
    Storage(StoragePtr, usize),
}

impl Source {
    pub(super) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(array) = object.cast::<PyUntypedArray>() {
            return ndarray::source(array);
        } else if buffer::is_builtin(object) {
            return buffer::source(object);
        } else if is_tensor(object.as_borrowed())? {
            return Self::of_tensor(object.extract()?);
        } else if buffer::is_exporter(object) && !dlpack::names_a_device(object) {
            return buffer::source(object);
        }
        // `SystemExit` ends a daemon thread in silence. One that was stopped in the middle of a
        // traceback would keep stderr locked, and Python aborts on that.
        let exiting = || PySystemExit::new_err("Python is exiting");
        gil::passing(|| Self::by_protocol(object)).ok_or_else(exiting)?
    }

    /// This runs the object's own Python code, so Python's exit must wait for it.
    fn by_protocol(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        // Before the buffer protocol, which CuPy's and JAX's arrays have too, and refuse on a GPU.
        let device = dlpack::device(object)?;
        if device.is_none() {
            if buffer::is_exporter(object) {
                return buffer::source(object);
            } else if let Some(source) = arrow::source(object)? {
                // Before DLPack, which pyarrow also speaks, but not for every array.
                return Ok(source);
            }
        }
        let kinds = "a buffer, a numpy array, an Arrow array, a DLPack producer or a CUDA array";
        match dlpack::source(object, device)? {
            Some(source) => Ok(source),
            None => {
                cuda_array::source(object)?.ok_or_else(|| expected(kinds, object.as_borrowed()))
            }
        }
    }

    fn of_tensor(AnyTensor(tensor): AnyTensor) -> PyResult<Self> {
        let dense = Dense::of(&tensor)?;
        let ((data, read_only), stream, hold) = if dense.is_on_device() {
            let stream = Stream::current(dense.storage.device())?;
            let hold = Hold::Storage(dense.storage.clone(), dense.geometry.byte_range().start);
            (dense.first_on_device()?, Some(stream), hold)
        } else {
            let region = dense.lease(Access::Read)?;
            ((region.first(), region.lease.read_only), None, Hold::Lease(Box::new(region.lease)))
        };
        let (geometry, holds) = (&dense.geometry, SmallVec::from_buf([hold]));
        let (shape, strides) = (geometry.shape().into(), geometry.byte_strides().collect());
        let (itemsize, dtype) = (geometry.dtype().size(), Ok(geometry.dtype()));
        Ok(Self { data, shape, strides, itemsize, dtype, read_only, stream, holds })
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.stream.is_none()
    }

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
    fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The source's own shape and strides, for a dtype of the size of its items.
    pub(super) fn geometry(&self, dtype: DType) -> PyResult<Geometry> {
        let mut strides = self.shape.clone();
        for (slot, (size, stride)) in strides.0.iter_mut().zip(self.dims()) {
            *slot = match usize::try_from(stride) {
                Ok(stride) if stride.is_multiple_of(dtype.size()) => stride / dtype.size(),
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
            "the source's strides, {:?} bytes, {fault}. Copy it first: numpy.ascontiguousarray(obj)",
            self.strides
        ))
    }

    /// Hands over all the bytes, if they are one row-major run.
    pub(super) fn into_contiguous(self) -> PyResult<DataPtr> {
        let nbytes = self.contiguous_len()?;
        Ok(self.into_data_ptr(0..nbytes)?)
    }

    /// A tensor whose `geometry` starts `offset` bytes after the first item.
    ///
    /// # Panics
    /// If it reaches beyond the items.
    pub(super) fn into_tensor(self, offset: usize, geometry: Geometry) -> Result<TensorPtr> {
        // torch's own device memory cannot be leased without hiding it from its allocator. Sharing
        // the storage at least follows it when it moves.
        if let [Hold::Storage(storage, first)] = &self.holds[..]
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
    fn into_data_ptr(self, bytes: Range<usize>) -> Result<DataPtr> {
        assert!(bytes.is_empty() || self.data.addr() + bytes.end <= self.addresses().end);
        let data = self.data.wrapping_add(bytes.start);
        let device = self.stream.map_or(Device::CPU, Stream::device);
        // SAFETY: by the invariant, and the assertion. Owners are dropped with the GIL held.
        let owner = unsafe { DataPtr::from_foreign(data, bytes.len(), device, self.holds) };
        let owner = if self.read_only { owner.read_only() } else { owner };
        cow::check_supported(&owner)?;
        match self.stream {
            Some(stream) => owner.used_on(stream),
            None => Ok(owner.watching_copies()),
        }
    }

    fn addresses(&self) -> Range<usize> {
        addresses(self.data.addr(), self.dims(), self.itemsize)
    }
}

/// From the lowest item to the end of the highest.
fn addresses(
    first: usize,
    dims: impl Iterator<Item = (usize, isize)>,
    itemsize: usize,
) -> Range<usize> {
    let mut range = first..first.saturating_add(itemsize);
    for (size, stride) in dims {
        let Some(steps) = size.checked_sub(1) else { return first..first };
        let reach = steps.saturating_mul(stride.unsigned_abs());
        match stride {
            ..0 => range.start = range.start.saturating_sub(reach),
            0.. => range.end = range.end.saturating_add(reach),
        }
    }
    range
}

/// A capturing stream cannot wait for one outside the capture: asking would end the capture.
fn check_can_wait(stream: Stream) -> PyResult<()> {
    match stream.is_capturing() {
        true => Err(PyRuntimeError::new_err(
            "the current stream is being captured, so it cannot wait for the array's producer. \
             Wrap the array before the capture",
        )),
        false => Ok(()),
    }
}

fn row_major(shape: &[usize], itemsize: usize) -> Strides {
    let mut strides = Strides::from_elem(0, shape.len());
    strides.iter_mut().zip(shape).rev().fold(itemsize as isize, |inner, (stride, &size)| {
        *stride = inner;
        inner.saturating_mul(size.max(1) as isize)
    });
    strides
}

/// From numpy's letter for a kind of number.
fn number(kind: u8, itemsize: usize) -> Option<DType> {
    Some(match (kind, itemsize) {
        (b'b', 1) => DType::Bool,
        (b'i', 1) => DType::I8,
        (b'i', 2) => DType::I16,
        (b'i', 4) => DType::I32,
        (b'i', 8) => DType::I64,
        (b'u', 1) => DType::U8,
        (b'u', 2) => DType::U16,
        (b'u', 4) => DType::U32,
        (b'u', 8) => DType::U64,
        (b'f', 2) => DType::F16,
        (b'f', 4) => DType::F32,
        (b'f', 8) => DType::F64,
        (b'c', 8) => DType::Complex64,
        (b'c', 16) => DType::Complex128,
        _ => return None,
    })
}

#[cold]
fn not_numbers(what: &str, name: impl std::fmt::Display) -> PyErr {
    PyTypeError::new_err(format!(
        "the source holds {what} ({name}), and a tensor can hold only numbers"
    ))
}

#[cold]
fn foreign_byte_order(name: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!(
        "the source's byte order ({name}) is not this machine's. Convert it first: \
         array.astype(array.dtype.newbyteorder('='))"
    ))
}
