//! DLPack in and out, on the host and on CUDA.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;

use crate::access::region::Dense;
use crate::cuda::{self, Stream};
use crate::ffi::dlpack::{self as ffi, DlpackTensor};
use crate::tensor::metadata::unsigned_dims;
use crate::{DType, DataPtr, Dims, Error, Geometry, MAX_DIMS, Result, TensorImpl, TensorPtr};
use rtorchptr_types::Access;

/// The sole owner of a `DLManagedTensorVersioned`. Dropping it calls the deleter.
///
/// ```
/// use rtorchptr::TensorPtr;
///
/// let tensor = TensorPtr::from_owner(vec![1i16, 2, 3], &[3])?;
/// let alias = TensorPtr::from_dlpack(tensor.to_dlpack(None)?)?;
/// alias.copy_from(&[4i16, 5, 6])?;
/// assert_eq!(tensor.to_vec::<i16>()?, [4, 5, 6]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Invariants
/// The context of the `DataPtr` is the managed tensor, which describes valid memory.
#[derive(Debug)]
pub struct Dlpack(DataPtr);

impl Dlpack {
    /// Takes over a managed tensor.
    ///
    /// # Safety
    /// It is a `DLManagedTensorVersioned` that describes valid memory, and whose deleter may be
    /// called on any thread. The caller gives it up.
    pub unsafe fn from_raw(managed: NonNull<c_void>) -> Self {
        // SAFETY: the caller gives up a live managed tensor, whose deleter may run on any thread.
        Self(unsafe { DataPtr::from_ffi(ffi::dlpack_releasing(managed.as_ptr().cast()), 0) })
    }

    /// Hands the managed tensor over. Its receiver must call the deleter.
    pub fn into_raw(self) -> *mut c_void {
        self.0.into_ffi().context
    }
}

impl TensorPtr {
    /// A tensor over the memory that `managed` describes. If that is read-only, the first write
    /// copies it.
    ///
    /// On a device the producer must have made it ready on [`Stream::current`], and the deleter is
    /// called as [`DataPtr::used_on`] says.
    ///
    /// # Errors
    /// For a version, device or dtype that torch lacks, and for negative strides.
    pub fn from_dlpack(managed: Dlpack) -> Result<Self> {
        // SAFETY: by the invariant it is one.
        let tensor = unsafe { ffi::dlpack_describe(managed.0.context().cast(), true) }?;
        let device = ffi::dlpack_device(tensor.device[0], tensor.device[1])?;
        // SAFETY: `managed` outlives the use of the strides.
        let geometry = match unsafe { layout(&tensor) }? {
            (dtype, shape, Some(steps)) => {
                Geometry::strided(dtype, &shape, &unsigned_dims(steps)?)?
            }
            (dtype, shape, None) => Geometry::contiguous(dtype, &shape)?,
        };
        let (data, nbytes) = (tensor.bytes.data, geometry.byte_range().end);
        // SAFETY: by the invariant the memory is valid while `managed` lives.
        let bytes = unsafe { DataPtr::from_foreign(data, nbytes, device, managed) };
        let bytes = match device.is_cpu() {
            true => bytes.watching_copies(),
            false => bytes.used_on(Stream::current(device)?)?,
        };
        Self::from_data_ptr(if tensor.read_only { bytes.read_only() } else { bytes }, &geometry)
    }
}

impl TensorImpl {
    /// The tensor's memory, for another library. Read-only memory is marked so, and not copied.
    ///
    /// It stays valid whatever happens to the tensor. On a device it is ready on the current stream.
    /// If the consumer uses another, name it: that stream then waits for the current one, and is
    /// recorded.
    ///
    /// # Errors
    /// Unless this is a dense tensor whose bytes are its values, of a dtype that DLPack has.
    pub fn to_dlpack(&self, consumer: Option<Stream>) -> Result<Dlpack> {
        let dense = Dense::of(self)?;
        let (geometry, device) = (dense.geometry.clone(), dense.storage.device());
        let nbytes = geometry.byte_range().len();
        // SAFETY: in each case the owner keeps the elements where they have just been found.
        let (bytes, read_only) = unsafe {
            if dense.is_on_device() {
                let share = dense.share_on_device()?;
                let (first, read_only) = (share.first, share.read_only);
                if let Some(consumer) = consumer {
                    cuda::record_stream(self, consumer)?;
                    consumer.wait_for(Stream::current(device)?)?;
                }
                (DataPtr::from_foreign(first, nbytes, device, share), read_only)
            } else {
                let region = dense.keep_alive(Access::Read)?;
                let (first, read_only) = (region.first(), region.is_read_only());
                (DataPtr::from_foreign(first, nbytes, device, region.keep_alive), read_only)
            }
        };
        let (shape, strides) = (geometry.shape(), geometry.strides());
        // SAFETY: the bytes lie as the geometry says, and the bridge hands its result over.
        unsafe {
            let managed = ffi::dlpack_export(self, bytes.into_ffi(), shape, strides, read_only)?;
            Ok(Dlpack::from_raw(NonNull::new_unchecked(managed.cast())))
        }
    }
}

/// The dtype, the shape, and the strides in elements unless they are row-major.
///
/// # Safety
/// The managed tensor that `tensor` describes lives for `'a`.
pub(crate) unsafe fn layout<'a>(tensor: &DlpackTensor) -> Result<(DType, Dims, Option<&'a [i64]>)> {
    let invalid = |fault: &str| Error::Invalid(format!("the DLPack tensor has {fault}"));
    let dtype = DType::from_code(tensor.dtype).ok_or_else(|| invalid("an unknown dtype"))?;
    let dims = tensor.ndim as usize;
    if dims > MAX_DIMS {
        return Err(Error::TooManyDims { dims });
    }
    let read = |values: *const i64| match dims {
        0 => Some(&[][..]),
        // SAFETY: where they are not null, there are `ndim` of them.
        _ => (!values.is_null()).then(|| unsafe { slice::from_raw_parts(values, dims) }),
    };
    let shape = read(tensor.shape).and_then(|sizes| unsigned_dims(sizes).ok());
    let shape = shape.filter(|shape| shape.contains(&0) || !tensor.bytes.data.is_null());
    let shape = shape.ok_or_else(|| invalid("a negative size, or no shape or data"))?;
    Ok((dtype, shape, read(tensor.strides)))
}
