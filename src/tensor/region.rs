//! The checks that come before any access to a tensor's bytes.

use std::ops::Range;

use super::geometry::unsigned;
use crate::ffi::tensor as ffi;
use crate::ptr::claim::{Access, Claim, Request};
use crate::ptr::cow;
use crate::ptr::lease::{Lease, host_bytes};
use crate::{Dims, Element, Error, Geometry, Layout, Result, StoragePtr, TensorImpl};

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
    pub(super) fn stored(tensor: &TensorImpl) -> Result<Self> {
        let no_bytes = |kind| Err(Error::NoBytes { kind });
        let dtype = tensor.dtype()?;
        match tensor.layout()? {
            _ if tensor.is_nested() => return no_bytes("nested"),
            Layout::Strided => {}
            Layout::Jagged => return no_bytes("nested"),
            Layout::Mkldnn => return no_bytes("oneDNN"),
            _ => return no_bytes("sparse"),
        }
        let (storage, Some(offset)) = tensor.placement()? else { return no_bytes("symbolic fake") };
        let shape = Dims::from_signed(ffi::tensor_stored_sizes(tensor)?)?;
        let strides = Dims::from_signed(ffi::tensor_stored_strides(tensor)?)?;
        let geometry = Geometry::new(dtype, shape, strides)?.with_offset(unsigned(offset)?)?;
        Ok(Self { geometry, storage })
    }

    /// As [`of`](Self::of), for access to the elements as `T`.
    pub(crate) fn typed<T: Element>(tensor: &TensorImpl, access: Access) -> Result<Self> {
        let dense = Self::of(tensor)?;
        let found = dense.geometry.dtype();
        if found.held_as() != T::DTYPE {
            return Err(Error::WrongDType { expected: T::DTYPE, found });
        }
        if access == Access::Write {
            dense.geometry.check_no_overlap()?;
        }
        Ok(dense)
    }

    /// The first element, for as long as nothing moves the storage's bytes. It is aligned and not
    /// null, even if there are no elements.
    pub(crate) fn first<T: Element>(&self, access: Access) -> Result<*mut T> {
        if access == Access::Write {
            cow::make_writable(&self.storage)?;
        }
        let _claim = Claim::object(&*self.storage, Access::Read);
        let (bytes, nbytes) = host_bytes(&self.storage)?;
        self.geometry.check_fits(bytes.data.addr(), nbytes)?;
        Ok(first(&self.geometry, bytes.data).cast())
    }

    /// Checks that the elements are in the storage as it is now, on whichever device.
    pub(super) fn check_backed(&self) -> Result<()> {
        check_backed(&self.storage, &self.geometry)
    }

    /// Keeps the elements where they are now.
    pub(crate) fn lease(&self, access: Access) -> Result<Region> {
        let lease = Lease::new(&self.storage, access)?;
        self.geometry.check_fits(lease.address, lease.nbytes)?;
        Ok(Region { geometry: self.geometry.clone(), lease })
    }
}

/// The elements of a tensor, kept in place.
///
/// # Invariants
/// `geometry` lies within `lease`, and is aligned there.
pub(crate) struct Region {
    pub(crate) geometry: Geometry,
    pub(crate) lease: Lease,
}

impl Region {
    /// As [`Dense::first`], but valid while this lives.
    pub(crate) fn first(&self) -> *mut u8 {
        first(&self.geometry, self.lease.data)
    }

    pub(crate) fn request(&self, access: Access) -> Request {
        let Range { start, end } = self.geometry.byte_range();
        Request::new(self.lease.address + start..self.lease.address + end, access)
    }
}

fn first(geometry: &Geometry, data: *mut u8) -> *mut u8 {
    match geometry.numel() {
        0 => std::ptr::dangling_mut::<u128>().cast(),
        _ => data.wrapping_add(geometry.byte_range().start),
    }
}

pub(super) fn check_backed(storage: &StoragePtr, geometry: &Geometry) -> Result<()> {
    let bytes = storage.data_ptr()?;
    if bytes.address == 0 && bytes.nbytes > 0 && !bytes.device.is_meta() {
        return Err(Error::NO_DATA);
    }
    geometry.check_fits(bytes.address, bytes.nbytes)
}
