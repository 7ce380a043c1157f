//! The checks that come before any access to a tensor's bytes.

use rtorchptr_types::guard::{ANY_RANK, Wanted};

use super::keep_alive::{KeepAlive, host_bytes};
use crate::ffi::tensor as ffi;
use crate::ptr::cow;
use crate::tensor::metadata::unsigned;
use crate::tensor::storage::check_backed;
use crate::{DType, Dims, Element, Error, Geometry, Layout, Result, StoragePtr, TensorImpl};
use rtorchptr_types::Access;

/// A dense tensor whose bytes are its values, as it was at one moment.
pub(crate) struct Dense {
    pub(crate) geometry: Geometry,
    pub(crate) storage: StoragePtr,
}

impl Dense {
    pub(crate) fn of(tensor: &TensorImpl) -> Result<Self> {
        let dense = Self::stored(tensor)?;
        if dense.geometry.dtype().is_quantized() {
            return Err(Error::NoBytes { kind: "quantized" });
        }
        if ffi::tensor_is_conj(tensor) {
            return Err(Error::LazyBit { bit: "conjugate", way_out: "resolve_conj()" });
        }
        if ffi::tensor_is_neg(tensor) {
            return Err(Error::LazyBit { bit: "negative", way_out: "resolve_neg()" });
        }
        Ok(dense)
    }

    /// As [`of`](Self::of), even if the bytes are not the values.
    pub(crate) fn stored(tensor: &TensorImpl) -> Result<Self> {
        let no_bytes = |kind| Err(Error::NoBytes { kind });
        let dtype = tensor.dtype()?;
        match tensor.layout()? {
            _ if tensor.is_nested() => return no_bytes("nested"),
            Layout::Strided => {}
            Layout::Jagged => return no_bytes("nested"),
            Layout::Mkldnn => return no_bytes("oneDNN"),
            _ => return no_bytes("sparse"),
        }
        let (storage, fields) = tensor.storage_and(|| {
            let offset = ffi::tensor_stored_offset(tensor).ok()?;
            let dims = |values| Dims::from(bytemuck::must_cast_slice(values));
            let (shape, strides) =
                (ffi::tensor_stored_sizes(tensor), ffi::tensor_stored_strides(tensor));
            Some((dims(shape.ok()?), dims(strides.ok()?), offset))
        })?;
        let Some((shape, strides, offset)) = fields else { return no_bytes("symbolic fake") };
        let geometry = Geometry::new(dtype, shape, strides)?.with_offset(unsigned(offset)?)?;
        Ok(Self { geometry, storage })
    }

    /// As [`of`](Self::of), for access to the elements as `T`.
    pub(crate) fn typed<T: Element>(tensor: &TensorImpl, access: Access) -> Result<Self> {
        Self::held_as(tensor, T::DTYPE, access)
    }

    pub(super) fn held_as(tensor: &TensorImpl, dtype: DType, access: Access) -> Result<Self> {
        super::composite::refuse_elements()?;
        let dense = Self::of(tensor)?;
        let wanted = Wanted { access, dtype: Some(dtype), rank: ANY_RANK };
        wanted.check(dense.geometry.dtype(), &dense.geometry.by_ref())?;
        Ok(dense)
    }

    /// The first element, for as long as nothing moves the storage's bytes. It is aligned and not
    /// null, even if there are no elements.
    pub(crate) fn first<T: Element>(&self, access: Access) -> Result<*mut T> {
        if access == Access::Write {
            cow::make_writable(&self.storage)?;
        }
        let (_, bytes, nbytes) = host_bytes(&self.storage)?;
        self.geometry.check_fits(bytes.data.addr(), nbytes)?;
        Ok(first(&self.geometry, bytes.data).cast())
    }

    /// Checks that the elements are in the storage as it is now, on whichever device.
    pub(crate) fn check_backed(&self) -> Result<()> {
        check_backed(&self.storage, &self.geometry)
    }

    /// Keeps the elements where they are now.
    pub(crate) fn keep_alive(&self, access: Access) -> Result<Region> {
        let keep_alive = KeepAlive::new(&self.storage, access)?;
        self.geometry.check_fits(keep_alive.address, keep_alive.nbytes)?;
        Ok(Region { geometry: self.geometry.clone(), keep_alive })
    }
}

/// The elements of a tensor, kept in place.
///
/// # Invariants
/// `geometry` lies within `keep_alive`, and is aligned there.
#[allow(missing_debug_implementations, reason = "it is only ever passed on")]
pub struct Region {
    pub(crate) geometry: Geometry,
    pub(crate) keep_alive: KeepAlive,
}

impl Region {
    /// Where the elements lie, from the start of their storage.
    #[cfg(feature = "python")]
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Whether the elements must not be written to.
    pub fn is_read_only(&self) -> bool {
        self.keep_alive.read_only
    }

    /// The first element, valid while this lives. It is aligned and not null, even if there are none.
    pub fn first(&self) -> *mut u8 {
        first(&self.geometry, self.keep_alive.data)
    }

    /// Its part in a copy's [`CopyLock`](crate::runtime::copy_lock::CopyLock).
    pub(super) fn part(&self, access: Access) -> (&Geometry, usize, Access) {
        (&self.geometry, self.keep_alive.address, access)
    }
}

/// The first element in a storage that has `data`. It is aligned and not null, even if there are none.
fn first(geometry: &Geometry, data: *mut u8) -> *mut u8 {
    match geometry.numel() {
        0 => std::ptr::dangling_mut::<u128>().cast(),
        _ => data.wrapping_add(geometry.byte_range().start),
    }
}
