//! The bytes of a storage, checked against its size.

#![expect(unsafe_code)]

use std::cmp::Ordering;
use std::ops::{Bound, RangeBounds};

use super::copy::{read_into, read_to_vec, write_from};
use super::on_device;
use super::region::{Dense, Region};
use crate::ffi::data_ptr::{compare_bytes, copy_bytes, fill_bytes};
use crate::runtime::copy_lock::CopyLock;
use crate::{DType, Error, Geometry, Result, StorageImpl, StoragePtr};
use rtorchptr_types::Access;

/// Like a tensor's copies, these are safe from any number of threads, and a write first copies
/// read-only memory. Autograd does not see a write to a storage.
///
/// ```
/// use rtorchptr::StoragePtr;
///
/// let storage = StoragePtr::from_owner(vec![1u8; 4]);
/// storage.zero(2..)?;
/// storage.write(1, &[7])?;
/// assert_eq!(storage.to_vec()?, [1, 7, 0, 0]);
/// assert!(storage.fill(3..5, 9).is_err());
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Errors
/// Unless the storage is on the host or on CUDA, and has all the bytes named.
impl StorageImpl {
    /// Sets each byte in `range` to `value`.
    #[doc(alias = "memset")]
    pub fn fill(&self, range: impl RangeBounds<usize>, value: u8) -> Result<()> {
        let part = self.part(range)?;
        if part.is_on_device() {
            return on_device::fill(&part, value);
        }
        let region = part.keep_alive(Access::Write)?;
        let _lock = CopyLock::new([region.part(Access::Write)])?;
        // SAFETY: the region is that long, and was kept alive for writing.
        unsafe { fill_bytes(region.first(), value, len(&region)) };
        Ok(())
    }

    /// Sets each byte in `range` to 0.
    pub fn zero(&self, range: impl RangeBounds<usize>) -> Result<()> {
        self.fill(range, 0)
    }

    /// Every byte, in a new vector.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        read_to_vec(&self.part(..)?)
    }

    /// Fills `bytes` from `offset` on.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        read_into(&self.part_at(offset, bytes.len())?, bytes)
    }

    /// Overwrites the storage from `offset` on with `bytes`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        write_from(&self.part_at(offset, bytes.len())?, bytes)
    }

    /// Overwrites the storage from `offset` on with `range` of `source`. The two may overlap.
    #[doc(alias = "memcpy", alias = "memmove")]
    pub fn copy_from(
        &self,
        offset: usize,
        source: &Self,
        range: impl RangeBounds<usize>,
    ) -> Result<()> {
        let from = source.part(range)?;
        let to = self.part_at(offset, from.geometry.numel())?;
        match (to.is_on_device(), from.is_on_device()) {
            (false, false) => {}
            (true, true) if !self.overlaps(source)? => return on_device::copy(&to, &from),
            _ => return write_from(&to, &read_to_vec::<u8>(&from)?),
        }
        let (from, to) = (from.keep_alive(Access::Read)?, to.keep_alive(Access::Write)?);
        let _lock = CopyLock::new([from.part(Access::Read), to.part(Access::Write)])?;
        // SAFETY: both regions are that long, and `to` was kept alive for writing.
        unsafe { copy_bytes(to.first(), from.first(), len(&from)) };
        Ok(())
    }

    /// Orders the bytes of two storages, as slices would be.
    #[doc(alias = "memcmp")]
    pub fn compare(&self, other: &Self) -> Result<Ordering> {
        if self.device().has_streams() || other.device().has_streams() {
            return Ok(self.to_vec()?.cmp(&other.to_vec()?));
        }
        let (a, b) =
            (self.part(..)?.keep_alive(Access::Read)?, other.part(..)?.keep_alive(Access::Read)?);
        let _lock = CopyLock::new([a.part(Access::Read), b.part(Access::Read)])?;
        // SAFETY: both regions are at least that long.
        let difference = unsafe { compare_bytes(a.first(), b.first(), len(&a).min(len(&b))) };
        Ok(difference.cmp(&0).then(len(&a).cmp(&len(&b))))
    }

    /// The bytes, where they lie.
    ///
    /// # Safety
    /// They have been initialised, and nobody writes or moves them while the slice lives.
    pub unsafe fn as_bytes(&self) -> Result<&[u8]> {
        let all = self.part(..)?;
        // SAFETY: the checks give a valid range, and the caller promises the rest.
        Ok(unsafe { std::slice::from_raw_parts(all.first(Access::Read)?, all.geometry.numel()) })
    }

    pub(crate) fn part(&self, range: impl RangeBounds<usize>) -> Result<Dense> {
        let nbytes = self.nbytes()?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => nbytes,
        };
        if start > end || end > nbytes {
            return Err(Error::OutOfBounds { start, end, nbytes });
        }
        let geometry = Geometry::contiguous(DType::U8, &[end - start])?.with_offset(start)?;
        Ok(Dense { geometry, storage: StoragePtr::retain(self) })
    }

    fn overlaps(&self, other: &Self) -> Result<bool> {
        let (a, b) = (self.data_ptr()?, other.data_ptr()?);
        Ok(a.address < b.address + b.nbytes && b.address < a.address + a.nbytes)
    }

    fn part_at(&self, offset: usize, len: usize) -> Result<Dense> {
        self.part(offset..offset.saturating_add(len))
    }
}

fn len(region: &Region) -> usize {
    region.geometry.numel()
}
