//! What an item carries: geometries over storages.

use rtorchptr_types::Geometry;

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

    /// Fills `target` with the bytes from `offset` on. There are that many.
    ///
    /// # Errors
    /// Those of writing to `target`.
    fn copy_to(&self, offset: usize, target: &SharedBytes) -> Result<()>;
}

impl Storage for &[u8] {
    fn identity(&self) -> [usize; 2] {
        [self.as_ptr().addr(), self.len()]
    }

    fn nbytes(&self) -> usize {
        self.len()
    }

    fn copy_to(&self, offset: usize, target: &SharedBytes) -> Result<()> {
        target.write(0, &self[offset..][..target.len()])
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

    fn copy_to(&self, offset: usize, target: &SharedBytes) -> Result<()> {
        let from = self.at(offset..offset.saturating_add(target.len()))?;
        // SAFETY: `at` has checked that there are that many.
        unsafe { target.copy_from_raw(from) };
        Ok(())
    }
}
