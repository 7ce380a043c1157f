//! A tensor in row-major order, copied only if it has to be.

#![expect(unsafe_code)]

use super::copy::transfer;
use super::region::{Dense, Region};
use crate::ffi::access::tensor_is_unobserved;
use crate::ffi::tensor::tensor_contiguous;
use crate::runtime::borrows::Borrow;
use crate::{AllocatorRef, Device, Error, Geometry, MaybeOwned, Result, TensorImpl, TensorPtr};
use rtorchptr_runtime::borrows::{Borrower, Kind};
use rtorchptr_types::Access;

impl TensorImpl {
    /// The tensor itself if it is contiguous, and otherwise a contiguous copy.
    ///
    /// # Errors
    /// If the tensor does not fit its storage, or is of a kind that cannot be made contiguous.
    pub fn expect_contiguous(&self) -> Result<MaybeOwned<'_>> {
        if self.is_contiguous()? {
            return Ok(MaybeOwned::Borrowed(self));
        }
        let copy = match Dense::of(self).and_then(|dense| dense.keep_alive(Access::Read)) {
            Ok(region) if tensor_is_unobserved(self) => {
                let geometry =
                    Geometry::contiguous(region.geometry.dtype(), region.geometry.shape())?;
                let bytes = AllocatorRef::of(Device::CPU)?.allocate(geometry.byte_range().end)?;
                // SAFETY: `bytes` has room for every element.
                unsafe { transfer(&region, Access::Read, bytes.as_ffi().data) }?;
                TensorPtr::from_data_ptr(bytes, &geometry)?
            }
            _ => self.contiguous_by_torch()?,
        };
        Ok(MaybeOwned::Owned(copy))
    }

    /// For what autograd, a tracer or a mode must see, or only torch can read. Its operator checks nothing.
    fn contiguous_by_torch(&self) -> Result<TensorPtr> {
        let dense = Dense::stored(self).ok();
        if let Some(Err(error @ Error::DoesNotFit { .. })) = dense.as_ref().map(Dense::check_backed)
        {
            return Err(error);
        }
        let region = dense.and_then(|dense| dense.keep_alive(Access::Read).ok());
        let borrow = |Region { geometry, keep_alive }: &Region| {
            let kind = Kind { access: Access::Read, borrower: Borrower::TORCH_COPY };
            Borrow::new(keep_alive.address + geometry.byte_range().start, &geometry.by_ref(), kind)
        };
        let _borrow = region.as_ref().map(borrow).transpose()?;
        let raw = self.ask(|| Ok(tensor_contiguous(self)?))?;
        // SAFETY: the bridge handed this reference over.
        unsafe { TensorPtr::from_raw(raw) }.ok_or(Error::Undefined)
    }
}
