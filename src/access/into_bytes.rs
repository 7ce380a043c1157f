//! A tensor as `Bytes`, to be sent.

#![expect(unsafe_code)]

use std::slice;

use bytes::Bytes;

use super::copy::{read_bytes, region_bytes};
use super::region::{Dense, Region};
use crate::runtime::gil;
use crate::{Result, TensorPtr};
use rtorchptr_types::Access;

impl TensorPtr {
    /// The bytes of the elements, in row-major order. Nothing can change them afterwards.
    ///
    /// They are not copied if the tensor is contiguous and nobody else can reach its memory, as with
    /// a model's fresh output. To find that out, this may wait for the GIL.
    ///
    /// ```
    /// use rtorchptr::TensorPtr;
    ///
    /// let tensor = TensorPtr::from_owner(vec![1u8, 2, 3], &[3])?;
    /// let address = tensor.data_address()?;
    /// assert_ne!(tensor.clone().into_bytes()?.as_ptr().addr(), address);
    /// assert_eq!(tensor.into_bytes()?.as_ptr().addr(), address);
    /// # Ok::<(), rtorchptr::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`to_vec`](crate::TensorImpl::to_vec).
    pub fn into_bytes(self) -> Result<Bytes> {
        let dense = Dense::of(&self)?;
        let counts = self.target().counts();
        let may_be_last = counts.strong() <= 1 + u32::from(counts.has_pyobject());
        if !may_be_last || !dense.geometry.is_contiguous() || dense.is_on_device() {
            return read_bytes(&dense).map(Bytes::from);
        }
        // Letting go is the one sure test: a Python object may be held from anywhere.
        let mut region = dense.keep_alive(Access::Read)?;
        drop(dense);
        gil::attach(|| drop(self));
        Ok(if region.keep_alive.become_sole() {
            Bytes::from_owner(Sole(region))
        } else {
            region_bytes(region)?.into()
        })
    }
}

/// Contiguous elements that nobody else can reach.
struct Sole(Region);

impl AsRef<[u8]> for Sole {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region is that long, and nothing can write to it.
        unsafe { slice::from_raw_parts(self.0.first(), self.0.geometry.byte_range().len()) }
    }
}
