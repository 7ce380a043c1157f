//! The safe copies, for device memory. They are ordered on the current stream, and let go of the GIL.

#![expect(unsafe_code)]

use rtorchptr_runtime::borrows::{Borrower, Kind};

use super::region::Dense;
use crate::ffi::device_copy as ffi;
use crate::ptr::cow;
use crate::runtime::borrows::Borrow;
use crate::runtime::gil;
use crate::{DType, Error, Geometry, Result, TensorImpl, TensorPtr};
use rtorchptr_types::Access;

impl Dense {
    /// As [`of`](Self::of), for a tensor that must be on a device.
    pub(crate) fn on_device(tensor: &TensorImpl) -> Result<Self> {
        let dense = Self::of(tensor)?;
        if dense.is_on_device() {
            return Ok(dense);
        }
        let device = dense.storage.device();
        Err(Error::Invalid(format!("expected a tensor on a CUDA device, not on {device}")))
    }

    pub(crate) fn is_on_device(&self) -> bool {
        self.storage.device().has_streams()
    }

    /// The first element, for as long as nothing resizes the storage, and whether it is read-only.
    pub(crate) fn first_on_device(&self) -> Result<(*mut u8, bool)> {
        self.check_backed()?;
        let bytes = self.storage.data_ptr()?;
        let first = bytes.address + self.geometry.byte_range().start;
        Ok((std::ptr::with_exposed_provenance_mut(first), bytes.read_only))
    }

    /// Readies the elements to be written to, unless an operator is working on them.
    pub(crate) fn make_writable_on_device(&self) -> Result<()> {
        cow::make_writable(&self.storage)?;
        let kind = Kind { access: Access::Write, borrower: Borrower::TORCH_COPY };
        Borrow::new(self.first_on_device()?.0.addr(), &self.geometry.by_ref(), kind).map(drop)
    }

    /// The elements as integers, which torch copies bit for bit.
    fn bits(&self, access: Access) -> Result<TensorPtr> {
        if access == Access::Write {
            self.make_writable_on_device()?;
        }
        let dtype = match self.geometry.dtype().size() {
            1 => DType::U8,
            2 => DType::I16,
            4 => DType::I32,
            8 => DType::I64,
            _ => DType::Complex128,
        };
        let geometry = Geometry::strided(dtype, self.geometry.shape(), self.geometry.strides())?;
        TensorPtr::from_storage(
            self.storage.clone(),
            &geometry.with_offset(self.geometry.offset())?,
        )
    }
}

/// Reads `dense` into `flat`, or writes it from there. It has finished with `flat` on return.
///
/// # Safety
/// `flat` is valid for that, for all the elements, and is aligned.
pub(super) unsafe fn transfer(dense: &Dense, access: Access, flat: *mut u8) -> Result<()> {
    let tensor = dense.bits(access)?;
    gil::wait_for_device(|| {
        // SAFETY: `flat` has room for every element, and the copy has finished with it on return.
        Ok(unsafe { ffi::device_transfer(&tensor, flat, access == Access::Write) }?)
    })
}

/// The two do not overlap.
pub(super) fn copy(to: &Dense, from: &Dense) -> Result<()> {
    let (to, from) = (to.bits(Access::Write)?, from.bits(Access::Read)?);
    gil::wait_for_device(|| Ok(ffi::device_copy(&to, &from)?))
}

pub(super) fn fill(bytes: &Dense, value: u8) -> Result<()> {
    let tensor = bytes.bits(Access::Write)?;
    gil::wait_for_device(|| Ok(ffi::device_fill(&tensor, value)?))
}
