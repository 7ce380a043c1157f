//! Zeroed, aligned bytes, and a pool that takes them back.

use std::mem::{self, MaybeUninit};
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, Weak};

use crate::{DType, Error, Result};

/// What torch's own allocator gives, and its kernels are tuned for.
const ALIGNMENT: usize = 64;
/// glibc maps an allocation of this size anew each time, and its page faults then take longer than
/// most kernels.
const HUGE_FROM: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;
const MAX_IDLE: usize = 4096;

/// A place for one idle allocation. Only `try_lock` is used, so no thread and no forked child waits.
type Slot = Mutex<Option<Box<[u8]>>>;

/// Bytes that start at a multiple of 64, and do not move when this does.
#[derive(Debug)]
pub struct AlignedBytes {
    /// At least `ALIGNMENT` bytes longer than `len`. Asking the allocator for the alignment instead
    /// would make it write every page, where `calloc` leaves large allocations to the kernel.
    padded: Box<[u8]>,
    len: usize,
    home: Option<Weak<[Slot]>>,
}

impl AlignedBytes {
    /// `nbytes` zeros.
    ///
    /// # Errors
    /// If they cannot be allocated.
    pub fn zeroed(nbytes: usize) -> Result<Self> {
        let padded = bytemuck::try_zeroed_slice_box(nbytes.saturating_add(ALIGNMENT));
        let padded = padded.map_err(|()| Error::OutOfMemory { nbytes })?;
        Ok(Self { padded, len: nbytes, home: None })
    }

    /// `nbytes` that `write` gives their values, which saves zeroing them first.
    ///
    /// # Errors
    /// If they cannot be allocated.
    ///
    /// # Safety
    /// `write` initialises that many bytes from the address that it is given, or panics.
    #[inline]
    #[expect(unsafe_code)]
    pub unsafe fn written(nbytes: usize, write: impl FnOnce(*mut u8)) -> Result<Self> {
        let (mut padded, whole) = (Vec::<u8>::new(), nbytes.saturating_add(ALIGNMENT));
        padded.try_reserve_exact(whole).map_err(|_| Error::OutOfMemory { nbytes })?;
        let start = padding_before(padded.as_ptr());
        padded.resize(start, 0);
        if nbytes >= HUGE_FROM {
            ask_for_huge_pages(padded.spare_capacity_mut());
        }
        write(padded.spare_capacity_mut().as_mut_ptr().cast());
        // SAFETY: there is room for them, since `start` is less than `ALIGNMENT`, and the caller
        // says that they have been written.
        unsafe { padded.set_len(start + nbytes) };
        padded.resize(padded.capacity(), 0);
        Ok(Self { padded: padded.into(), len: nbytes, home: None })
    }

    /// Keeps the first `nbytes`, if there are more. The allocation stays as it is.
    pub fn truncate(&mut self, nbytes: usize) {
        self.len = self.len.min(nbytes);
    }

    #[inline]
    fn range(&self) -> Range<usize> {
        let start = padding_before(self.padded.as_ptr());
        start..start + self.len
    }
}

/// For bytes that will all be written, so that it costs no memory. Linux may refuse.
#[expect(unsafe_code)]
fn ask_for_huge_pages(bytes: &mut [MaybeUninit<u8>]) {
    let skipped = bytes.as_ptr().align_offset(HUGE_PAGE);
    let pages = bytes[skipped..].as_chunks_mut::<HUGE_PAGE>().0;
    // SAFETY: these are whole pages of ours, and the advice does not change what they hold.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_HUGEPAGE) };
}

#[inline]
fn padding_before(allocation: *const u8) -> usize {
    allocation.addr().wrapping_neg() % ALIGNMENT
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.padded[self.range()]
    }
}

impl DerefMut for AlignedBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let range = self.range();
        &mut self.padded[range]
    }
}

impl AsMut<[u8]> for AlignedBytes {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// An owner's bytes, at an address that suits a dtype.
#[derive(Debug)]
pub enum Aligned<O> {
    /// They were there already.
    Shared(Boxed<O>),
    /// They were not.
    Copied(AlignedBytes),
}

/// An owner whose bytes stay where they are when it moves, even if they lie inside it.
#[derive(Debug)]
pub struct Boxed<O>(Box<O>);

impl<O: AsRef<[u8]>> AsRef<[u8]> for Boxed<O> {
    fn as_ref(&self) -> &[u8] {
        O::as_ref(&self.0)
    }
}

impl<O: AsRef<[u8]>> Aligned<O> {
    /// Copies them only if it must.
    ///
    /// # Errors
    /// If the copy cannot be allocated.
    pub fn new(owner: O, dtype: DType) -> Result<Self> {
        let owner = Boxed(Box::new(owner));
        let bytes = owner.as_ref();
        if bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            return Ok(Self::Shared(owner));
        }
        let mut copy = AlignedBytes::zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(Self::Copied(copy))
    }
}

impl Drop for AlignedBytes {
    fn drop(&mut self) {
        let Some(slots) = self.home.as_ref().and_then(Weak::upgrade) else { return };
        let mut open = slots.iter().filter_map(|slot| slot.try_lock().ok());
        if let Some(mut empty) = open.find(|slot| slot.is_none()) {
            *empty = Some(mem::take(&mut self.padded));
        }
    }
}

/// Allocations of one size, each of which comes back when it is dropped. Clones share the pool.
#[derive(Clone, Debug)]
pub struct BytePool {
    slots: Arc<[Slot]>,
    nbytes: usize,
}

impl BytePool {
    /// It keeps up to `max_idle` allocations, and at most 4096.
    pub fn new(nbytes: usize, max_idle: usize) -> Self {
        Self { slots: (0..max_idle.min(MAX_IDLE)).map(|_| Slot::default()).collect(), nbytes }
    }

    /// Up to `nbytes` of an idle allocation, after `clean` has seen them, or else of a new one of zeros.
    ///
    /// # Errors
    /// If none is idle and a new one cannot be allocated.
    pub fn take(&self, nbytes: usize, clean: impl FnOnce(&mut [u8])) -> Result<AlignedBytes> {
        let mut bytes = match self.slots.iter().find_map(|slot| slot.try_lock().ok()?.take()) {
            Some(padded) => {
                let mut used = AlignedBytes { padded, len: self.nbytes.min(nbytes), home: None };
                clean(&mut used);
                used
            }
            None => AlignedBytes::zeroed(self.nbytes)?,
        };
        bytes.truncate(nbytes);
        bytes.home = Some(Arc::downgrade(&self.slots));
        Ok(bytes)
    }

    /// How many allocations are waiting to be reused.
    pub fn idle(&self) -> usize {
        self.slots.iter().filter(|slot| slot.try_lock().is_ok_and(|slot| slot.is_some())).count()
    }
}
