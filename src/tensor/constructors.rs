//! Making tensors over memory that someone owns.

#![expect(unsafe_code)]

use rtorchptr_types::{Aligned, GeometryRef};

use super::storage::check_backed;
use crate::ffi::tensor as ffi;
use crate::ptr::cow;
use crate::{DType, DataPtr, Element, Error, Geometry, Result, StoragePtr, TensorImpl, TensorPtr};

impl TensorPtr {
    /// A contiguous tensor over the memory of `owner`: a `Vec`, a boxed slice, a
    /// [`Buffer`](crate::Buffer), a writable map. The owner is dropped once, after its last user.
    ///
    /// For strides, an offset or another dtype, see [`from_storage`](Self::from_storage).
    ///
    /// # Errors
    /// If `shape` does not take exactly the elements that the owner has. The owner is dropped.
    pub fn from_owner<T: Element>(
        owner: impl AsMut<[T]> + Send + 'static,
        shape: &[usize],
    ) -> Result<Self> {
        Self::filling(DataPtr::from_owner(owner), T::DTYPE, shape)
    }

    /// A contiguous tensor over the read-only memory of `owner`: an `Arc<[u8]>`, `Bytes`, a map.
    /// The first write copies it, so the owner's bytes never change.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use rtorchptr::{DType, TensorPtr};
    ///
    /// let bytes = Arc::<[u8]>::from([1, 0, 1]);
    /// let mask = TensorPtr::from_shared(bytes.clone(), DType::Bool, &[3])?;
    /// mask.copy_from(&[0u8; 3])?;
    /// assert_eq!(*bytes, [1, 0, 1]);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`from_owner`](Self::from_owner), and if the bytes are not aligned for `dtype`.
    pub fn from_shared(
        owner: impl AsRef<[u8]> + Send + 'static,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        Self::filling(DataPtr::from_shared(owner), dtype, shape)
    }

    /// As [`from_shared`](Self::from_shared), but bytes that are not aligned for `dtype` are copied,
    /// and the owner is then dropped at once. The tensors of some checkpoints are not.
    ///
    /// # Errors
    /// As for [`from_owner`](Self::from_owner), and if the copy cannot be allocated.
    pub fn from_shared_or_copy(
        owner: impl AsRef<[u8]> + Send + 'static,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        match Aligned::new(owner, dtype)? {
            Aligned::Shared(owner) => Self::from_shared(owner, dtype, shape),
            Aligned::Copied(bytes) => Self::filling(DataPtr::from_owner(bytes), dtype, shape),
        }
    }

    pub(crate) fn filling(bytes: DataPtr, dtype: DType, shape: &[usize]) -> Result<Self> {
        let geometry = Geometry::contiguous(dtype, shape)?;
        geometry.check_fills(bytes.nbytes())?;
        Self::from_data_ptr(bytes, &geometry)
    }

    /// A tensor over a new storage that owns `bytes`.
    ///
    /// # Errors
    /// As for [`from_storage`](Self::from_storage), and for read-only device memory before torch 2.13.
    #[inline]
    pub fn from_data_ptr(bytes: DataPtr, geometry: &Geometry) -> Result<Self> {
        cow::check_supported(&bytes)?;
        geometry.check_fits(bytes.address(), bytes.nbytes())?;
        // SAFETY: it fits, as just checked, and is fresh from `new`.
        unsafe {
            Ok(Self::from_new(new(
                StoragePtr::from_data_ptr(bytes),
                geometry.dtype(),
                &geometry.by_ref(),
                geometry.offset(),
            )?))
        }
    }

    /// As [`from_data_ptr`](Self::from_data_ptr), with no check.
    ///
    /// # Safety
    /// `geometry`, whose dtype is `dtype`, fits `bytes` and is aligned there. They are writable.
    #[cfg(feature = "python")]
    #[inline]
    pub(crate) unsafe fn from_fitting(
        bytes: DataPtr,
        dtype: DType,
        geometry: &GeometryRef<'_>,
    ) -> Result<Self> {
        let storage = StoragePtr::from_data_ptr(bytes);
        // SAFETY: the caller's promise, and it is fresh from `new`.
        unsafe { Ok(Self::from_new(new(storage, dtype, geometry, 0)?)) }
    }

    /// A tensor over `storage`.
    ///
    /// # Errors
    /// If `geometry` does not fit the storage or is not aligned in it, or its dtype is quantized.
    pub fn from_storage(storage: StoragePtr, geometry: &Geometry) -> Result<Self> {
        // SAFETY: it is fresh from `new`.
        unsafe { Ok(Self::from_new(Self::new_uncounted(storage, geometry)?)) }
    }

    /// c10's null tensor, which is never counted and never freed. [`from_raw`](Self::from_raw) gives
    /// `None` for it.
    ///
    /// # Safety
    /// It must not be deleted, nor used as a tensor.
    #[doc(alias = "UndefinedTensorImpl", alias = "singleton")]
    pub unsafe fn undefined() -> *mut TensorImpl {
        ffi::tensor_undefined()
    }

    /// As [`from_storage`](Self::from_storage), but as C++'s `new` leaves it: with no reference.
    ///
    /// # Errors
    /// As for [`from_storage`](Self::from_storage).
    ///
    /// # Safety
    /// The result must go to [`from_new`](Self::from_new), or in the end to
    /// [`delete_uncounted`](Self::delete_uncounted).
    pub unsafe fn new_uncounted(
        storage: StoragePtr,
        geometry: &Geometry,
    ) -> Result<*mut TensorImpl> {
        check_backed(&storage, geometry)?;
        // SAFETY: it fits, as just checked.
        unsafe { new(storage, geometry.dtype(), &geometry.by_ref(), geometry.offset()) }
    }
}

/// # Safety
/// `geometry`, whose dtype is `dtype`, fits the bytes of `storage` from `offset` on.
#[inline]
unsafe fn new(
    storage: StoragePtr,
    dtype: DType,
    geometry: &GeometryRef<'_>,
    offset: usize,
) -> Result<*mut TensorImpl> {
    if dtype.is_quantized() {
        return Err(Error::Quantized { dtype });
    }
    let (shape, strides) = (geometry.shape(), geometry.strides().as_ptr());
    // SAFETY: the bridge takes our reference, and by the geometry's invariant each value fits.
    Ok(unsafe {
        ffi::tensor_new(
            storage.into_raw(),
            dtype as i8,
            shape.len(),
            shape.as_ptr(),
            strides,
            offset,
        )
    }?)
}
