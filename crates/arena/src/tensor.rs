//! What an item carries: geometries over storages.

use rtorchptr_types::{Geometry, strided};

use crate::block::copy;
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

/// A copy of some of a storage's elements into an arena.
///
/// # Invariants
/// `target` is valid for the elements of `source`, `strides` apart, for `'a`.
#[derive(Debug)]
pub struct Transfer<'a> {
    pub(crate) source: &'a Geometry,
    pub(crate) target: *mut u8,
    pub(crate) strides: &'a [usize],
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
        // SAFETY: the source fits, as just checked, and the target by the invariant.
        unsafe {
            match elements.is_contiguous() && strides == source.strides() {
                true => copy(target, storage.add(range.start), range.len()),
                false => strided::restride(&elements, storage.add(range.start), target, strides),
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
        // SAFETY: they are ours.
        unsafe { transfer.run_raw(self.as_ptr(), self.len()) }
    }
}
