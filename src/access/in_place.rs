//! Shared memory, in place, on the caller's word.

#![expect(unsafe_code)]

use std::slice;

use super::region::Dense;
use super::tracking::record_write;
use crate::runtime::streams::await_copies;
use crate::{Element, Geometry, Result, TensorImpl};
use rtorchptr_types::{Access, Error as DataError, GeometryRef};

/// Prefer a [guard](Self::read), which needs no `unsafe`. These take no account of guards.
impl TensorImpl {
    /// The elements of a contiguous tensor, where they lie.
    ///
    /// # Errors
    /// Unless this is a contiguous tensor of `T` in host memory that fits its storage.
    ///
    /// # Safety
    /// The elements have been initialised, and nobody writes or moves them while the slice lives.
    pub unsafe fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let (first, geometry) = self.in_place(Access::Read, |it| it.check_contiguous())?;
        // SAFETY: the checks give a valid range of `T`, and the caller promises the rest.
        Ok(unsafe { slice::from_raw_parts(first, geometry.numel()) })
    }

    /// As [`as_slice`](Self::as_slice), for writing. Autograd sees it as a `copy_`, and
    /// read-only memory is copied first.
    ///
    /// # Errors
    /// As for [`as_slice`](Self::as_slice).
    ///
    /// # Safety
    /// The elements have been initialised, and nobody else uses or moves them while the slice lives.
    #[expect(clippy::mut_from_ref, reason = "no handle is exclusive: the caller promises that")]
    pub unsafe fn as_mut_slice<T: Element>(&self) -> Result<&mut [T]> {
        let (first, geometry) = self.in_place(Access::Write, |it| it.check_contiguous())?;
        // SAFETY: the checks give a valid range of `T`, and the caller promises the rest.
        Ok(unsafe { slice::from_raw_parts_mut(first, geometry.numel()) })
    }

    /// The first element and the geometry from there, if they pass every check and then `also`.
    pub(crate) fn in_place<T: Element>(
        &self,
        access: Access,
        also: impl FnOnce(&GeometryRef<'_>) -> Result<(), DataError>,
    ) -> Result<(*mut T, Geometry)> {
        let dense = Dense::typed::<T>(self, access)?;
        also(&dense.geometry.by_ref())?;
        let first = dense.first::<T>(access)?;
        await_copies(first.addr(), &dense.geometry.by_ref(), access);
        if access == Access::Write {
            record_write(self)?;
        }
        Ok((first, dense.geometry))
    }
}
