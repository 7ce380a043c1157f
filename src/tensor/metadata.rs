//! What a tensor says about itself.

#![expect(unsafe_code)]

use std::fmt;

use crate::ffi::tensor as ffi;
use crate::runtime::changes::lock_unchanging;
use crate::runtime::gil;
use crate::runtime::table;
use crate::{DType, Device, Dims, Error, Layout, Result, StoragePtr, TensorImpl};

/// Metadata. A call fails where a kind of tensor has no such thing.
///
/// A Python subclass may answer these itself. For such a tensor alone, they take the GIL.
impl TensorImpl {
    /// Makes a query that a Python subclass may answer.
    #[inline]
    pub(crate) fn ask<R>(&self, query: impl FnOnce() -> Result<R>) -> Result<R> {
        if ffi::tensor_calls_python(self) {
            return gil::call_python(query);
        }
        query()
    }

    /// The sizes, unless finding them could call Python or fail.
    #[inline]
    pub(crate) fn plain_sizes(&self) -> Option<Dims> {
        let mut dim = 0;
        let sizes = ffi::tensor_plain_sizes(self, &mut dim).cast::<usize>();
        // SAFETY: there are `dim` of them, none negative, and they last until the next operator.
        (!sizes.is_null()).then(|| unsafe { std::slice::from_raw_parts(sizes, dim) }.into())
    }

    /// As [`plain_sizes`](Self::plain_sizes), for the number of elements.
    #[inline]
    pub(crate) fn plain_numel(&self) -> Option<usize> {
        ffi::tensor_plain_numel(self).try_into().ok()
    }

    /// The size of each dimension.
    #[doc(alias = "shape")]
    #[inline]
    pub fn sizes(&self) -> Result<Dims> {
        if let Some(sizes) = self.plain_sizes() {
            return Ok(sizes);
        }
        self.ask(|| unsigned_dims(&ffi::tensor_sizes(self).map_err(self.lacks("sizes"))?))
    }

    /// The size of one dimension, counted from the end if `dim` is negative. In a composite operator,
    /// the compiler then has code for just this size.
    pub fn size(&self, dim: isize) -> Result<usize> {
        self.ask(|| unsigned(ffi::tensor_size(self, dim as i64)?))
    }

    /// The step along each dimension, in elements.
    pub fn strides(&self) -> Result<Dims> {
        if self.layout()? == Layout::SparseCoo {
            // c10 answers with zeros.
            return Err(Error::NoSuchProperty { kind: "a sparse", property: "strides" });
        }
        self.ask(|| unsigned_dims(ffi::tensor_strides(self).map_err(self.lacks("strides"))?))
    }

    /// For a nested tensor, c10's own message calls the question an internal error.
    #[inline]
    fn lacks(&self, property: &'static str) -> impl FnOnce(cxx::Exception) -> Error {
        move |exception| match Error::from(exception) {
            Error::Torch(_) if self.is_nested() => {
                Error::NoSuchProperty { kind: "a nested", property }
            }
            other => other,
        }
    }

    /// Where in its storage the first element is, in elements.
    pub fn storage_offset(&self) -> Result<usize> {
        self.ask(|| {
            // `share_data` may be changing it, but not on a tensor that calls Python.
            let plain = !ffi::tensor_calls_python(self);
            let locked = plain.then(table::lock);
            let offset = ffi::tensor_offset(self);
            drop(locked);
            unsigned(offset?)
        })
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> Result<usize> {
        self.plain_numel().map_or_else(|| self.ask(|| unsigned(ffi::tensor_numel(self)?)), Ok)
    }

    /// The number of dimensions.
    #[inline]
    pub fn dim(&self) -> Result<usize> {
        self.ask(|| unsigned(ffi::tensor_dim(self)?))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> Result<DType> {
        let code = ffi::tensor_dtype(self)?;
        let unknown = || Error::Torch(format!("the tensor has an unknown dtype, number {code}"));
        DType::from_code(code).ok_or_else(unknown)
    }

    /// Where the tensor is.
    #[inline]
    pub fn device(&self) -> Result<Device> {
        self.ask(|| Ok(ffi::tensor_device(self)?))
    }

    /// How the elements are stored.
    pub fn layout(&self) -> Result<Layout> {
        layout_of(self.ask(|| Ok(ffi::tensor_layout(self)?))?)
    }

    /// Whether the elements are row-major, with no gaps.
    pub fn is_contiguous(&self) -> Result<bool> {
        self.ask(|| Ok(ffi::tensor_is_contiguous(self)?))
    }

    /// How many times the tensor or a view of it has been changed in place.
    pub fn version(&self) -> Result<u32> {
        if ffi::tensor_is_inference(self) {
            return Err(Error::NoSuchProperty { kind: "an inference", property: "version" });
        }
        Ok(ffi::tensor_version(self)?)
    }

    /// Whether autograd records operations on it.
    pub fn requires_grad(&self) -> bool {
        let _lock = table::lock();
        ffi::tensor_requires_grad(self)
    }

    /// Whether it is a nested tensor, of either layout.
    pub fn is_nested(&self) -> bool {
        ffi::tensor_is_nested(self)
    }

    /// The address of the first element, or 0 if there is none. Unlike torch's `data_ptr()`, this
    /// never copies read-only memory.
    pub fn data_address(&self) -> Result<usize> {
        let (storage, offset) = self.placement()?;
        match storage.device() {
            device if device.is_meta() => return Err(Error::NotOnHost { device }),
            _ if self.numel()? == 0 => return Ok(0),
            _ => {}
        }
        match (storage.data_ptr()?.address, offset) {
            (address @ 1.., Some(offset)) => {
                Ok(address.wrapping_add(unsigned(offset)?.wrapping_mul(self.dtype()?.size())))
            }
            _ => Err(Error::NO_DATA),
        }
    }

    /// The storage that it has now.
    pub fn storage(&self) -> Result<StoragePtr> {
        self.placement().map(|(storage, _)| storage)
    }

    /// The storage, and the stored offset into it unless that is symbolic.
    fn placement(&self) -> Result<(StoragePtr, Option<i64>)> {
        self.storage_and(|| ffi::tensor_stored_offset(self).ok())
    }

    /// The storage, and what `read` finds at the same moment. That must not lock or call Python.
    pub(crate) fn storage_and<R>(&self, read: impl FnOnce() -> R) -> Result<(StoragePtr, R)> {
        let locked = lock_unchanging(self)?;
        let (storage, found) = (ffi::tensor_storage(self), read());
        // SAFETY: the tensor holds a reference, which is not a Python object's, so this cannot wait.
        let storage = storage.map(|raw| unsafe { StoragePtr::from_borrowed(raw) });
        drop(locked);
        let kind = "a sparse, oneDNN or functorch";
        Ok((storage?.ok_or(Error::NoSuchProperty { kind, property: "storage" })?, found))
    }
}

pub(crate) fn layout_of(code: i8) -> Result<Layout> {
    let unknown = || Error::Torch(format!("the tensor has an unknown layout, number {code}"));
    Layout::from_code(code).ok_or_else(unknown)
}

impl fmt::Debug for TensorImpl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tensor");
        fields.field("address", &std::ptr::from_ref(self));
        if let Ok(dtype) = self.dtype() {
            fields.field("dtype", &dtype);
        }
        if let Some(sizes) = ffi::tensor_stored_sizes(self).ok().filter(|_| !self.is_nested()) {
            fields.field("sizes", &sizes);
        }
        fields.finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn unsigned_dims(values: &[i64]) -> Result<Dims> {
    match values.iter().find(|value| **value < 0) {
        Some(&negative) => Err(negative_error(negative)),
        None => Ok(Dims::from(bytemuck::must_cast_slice(values))),
    }
}

#[inline]
pub(crate) fn unsigned(value: i64) -> Result<usize> {
    value.try_into().map_err(|_| negative_error(value))
}

#[cold]
fn negative_error(value: i64) -> Error {
    Error::Torch(format!("the tensor reports a negative size, stride or offset: {value}"))
}
