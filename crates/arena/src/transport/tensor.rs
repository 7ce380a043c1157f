//! What an item carries: geometries over storages.

#![expect(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, iter, ptr};

use rtorchptr_types::{Geometry, strided};
use smallvec::SmallVec;

use crate::error::os;
use crate::process::block::copy;
use crate::{Result, SharedBytes};

/// Some elements of a storage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor<S = SharedBytes> {
    /// The bytes. Tensors that are sent over one storage arrive over one storage.
    pub storage: S,
    /// Where in them the elements are.
    pub geometry: Geometry,
    /// Whether torch is to give it a gradient.
    pub requires_grad: bool,
}

impl<S> Tensor<S> {
    /// One that does not require grad.
    pub fn new(storage: S, geometry: Geometry) -> Self {
        Self { storage, geometry, requires_grad: false }
    }
}

/// Bytes that can be sent: [`SharedBytes`], a slice, or a kind of your own.
pub trait Storage {
    /// The same for two values only if they are one storage.
    fn identity(&self) -> [usize; 2];

    /// The number of bytes.
    fn nbytes(&self) -> usize;

    /// The same bytes, if they lie in an arena and the receiver may write to them.
    fn shared(&self) -> Option<SharedBytes> {
        None
    }

    /// Runs `transfer` on the bytes. It may be called for several parts of them.
    ///
    /// # Errors
    /// Those of running it.
    fn copy(&self, transfer: Transfer<'_>) -> Result<()>;
}

/// A copy of some of a storage's elements into shared memory.
///
/// # Invariants
/// `target` is valid for the elements of `source`, `strides` apart, for `'a`.
#[derive(Debug)]
pub struct Transfer<'a> {
    pub(crate) source: &'a Geometry,
    pub(crate) target: Target<'a>,
    pub(crate) strides: &'a [usize],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target<'a> {
    Memory(*mut [u8]),
    /// From an offset on. The source is then one run of bytes.
    File(BorrowedFd<'a>, usize),
}

impl Target<'_> {
    /// # Panics
    /// If that is beyond its memory.
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        match self {
            Self::Memory(bytes) => {
                assert!(range.end <= bytes.len());
                let first = bytes.cast::<u8>().wrapping_add(range.start);
                Self::Memory(ptr::slice_from_raw_parts_mut(first, range.len()))
            }
            Self::File(file, offset) => Self::File(file, offset + range.start),
        }
    }
}

/// It takes a pointer, since another process may be writing to the bytes. The kernel checks it.
pub(crate) fn write_at(file: BorrowedFd<'_>, bytes: *const [u8], offset: usize) -> Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        let (rest, at) = (bytes.cast::<u8>().wrapping_add(done), (offset + done) as libc::off_t);
        // SAFETY: it only reads, and fails where it cannot.
        match unsafe { libc::pwrite(file.as_raw_fd(), rest.cast(), bytes.len() - done, at) } {
            written @ 1.. => done += written as usize,
            _ if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            _ => return Err(os("write to shared memory")(io::Error::last_os_error())),
        }
    }
    Ok(())
}

/// The indices below `count`, in a set for each storage.
#[inline]
pub(crate) fn by_storage<'a, S: Storage + 'a>(
    count: usize,
    storage: impl Fn(usize) -> &'a S,
) -> impl Iterator<Item = SmallVec<[usize; 2]>> {
    let mut order: SmallVec<[_; 4]> =
        (0..count).map(|index| (storage(index).identity(), index)).collect();
    order.sort_unstable();
    let mut next = 0;
    iter::from_fn(move || {
        let set = order[next..].chunk_by(|a, b| a.0 == b.0).next()?;
        next += set.len();
        Some(set.iter().map(|&(_, index)| index).collect())
    })
}

impl Transfer<'_> {
    /// What it reads.
    pub fn source(&self) -> &Geometry {
        self.source
    }

    /// Copies from `storage`, which is all the storage's bytes.
    ///
    /// # Errors
    /// If what it reads is not among them.
    pub fn run(self, storage: &[u8]) -> Result<()> {
        // SAFETY: they are those of a slice.
        unsafe { self.run_raw(storage.as_ptr(), storage.len()) }
    }

    /// As [`run`](Self::run).
    ///
    /// # Errors
    /// As for that.
    ///
    /// # Safety
    /// `storage` is valid for reading `nbytes` bytes.
    pub unsafe fn run_raw(self, storage: *const u8, nbytes: usize) -> Result<()> {
        let Self { source, target, strides } = self;
        source.check_fits(0, nbytes)?;
        let (range, elements) = (source.byte_range(), source.by_ref());
        let first = storage.wrapping_add(range.start);
        let target = match target {
            Target::Memory(bytes) => bytes.cast(),
            Target::File(file, at) => {
                return write_at(file, ptr::slice_from_raw_parts(first, range.len()), at);
            }
        };
        // SAFETY: the source fits, as just checked, and the target by the invariant.
        unsafe {
            match elements.is_contiguous() && strides == source.strides() {
                true => copy(target, first, range.len()),
                false => strided::restride(&elements, first, target, strides),
            }
        }
        Ok(())
    }
}

impl Storage for &[u8] {
    fn identity(&self) -> [usize; 2] {
        [self.as_ptr().addr(), self.len()]
    }

    fn nbytes(&self) -> usize {
        self.len()
    }

    fn copy(&self, transfer: Transfer<'_>) -> Result<()> {
        transfer.run(self)
    }
}

impl Storage for SharedBytes {
    fn identity(&self) -> [usize; 2] {
        [self.address_of_handle(), 0]
    }

    fn nbytes(&self) -> usize {
        self.len()
    }

    fn shared(&self) -> Option<SharedBytes> {
        Some(self.clone())
    }

    fn copy(&self, transfer: Transfer<'_>) -> Result<()> {
        // SAFETY: `self` holds the block that has these bytes.
        unsafe { transfer.run_raw(self.as_ptr(), self.len()) }
    }
}
