//! Memory to fill in Rust and hand to torch, and a pool that takes it back.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use rtorchptr_types::{AlignedBytes, BytePool};

use crate::{DataPtr, Element, Error, Result, TensorPtr};

/// Elements that start zeroed and are aligned to 64 bytes. Fill it as a slice, then hand it over.
///
/// ```
/// use rtorchptr::Buffer;
///
/// let mut buffer = Buffer::<f32>::zeroed(6)?;
/// buffer[4] = 1.;
/// let tensor = buffer.into_tensor(&[2, 3])?;
/// assert_eq!(tensor.to_vec::<f32>()?, [0., 0., 0., 0., 1., 0.]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
pub struct Buffer<T: Element> {
    bytes: AlignedBytes,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// `len` zeros.
    ///
    /// # Errors
    /// If they cannot be allocated.
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = AlignedBytes::zeroed(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { bytes, element: PhantomData })
    }

    /// Keeps the first `len` elements, if there are more. A pool still gets all of them back.
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len.saturating_mul(size_of::<T>()));
    }

    /// As [`TensorPtr::from_owner`]. If Python never sees the tensor, its last user frees the buffer
    /// on the spot, with or without the GIL.
    ///
    /// # Errors
    /// If `shape` does not take exactly this many elements.
    pub fn into_tensor(self, shape: &[usize]) -> Result<TensorPtr> {
        // SAFETY: dropping a buffer only frees it, or hands it to its pool.
        let bytes = unsafe { DataPtr::from_owner(self).needing_no_gil() };
        TensorPtr::filling(bytes, T::DTYPE, shape)
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes)
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes)
    }
}

impl<T: Element> AsRef<[T]> for Buffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element> AsMut<[T]> for Buffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Element> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("dtype", &T::DTYPE).field("len", &self.len()).finish()
    }
}

/// Buffers of one length, each of which comes back for reuse when it or its tensor dies.
///
/// It never blocks: with none idle it allocates, and with no room it frees. Clones share the pool.
///
/// ```
/// use rtorchptr::Pool;
///
/// let pool = Pool::<f32>::new(6, 4);
/// let batch = pool.take()?.into_tensor(&[2, 3])?;
/// assert_eq!(pool.idle(), 0);
/// drop(batch);
/// assert_eq!(pool.idle(), 1);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool<T: Element> {
    bytes: BytePool,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Pool<T> {
    /// A pool of buffers of `len` elements. It keeps up to `max_idle` of them, and at most 4096.
    pub fn new(len: usize, max_idle: usize) -> Self {
        let bytes = BytePool::new(len.saturating_mul(size_of::<T>()), max_idle);
        Self { bytes, len, element: PhantomData }
    }

    /// A buffer of zeros.
    ///
    /// # Errors
    /// If none is idle and a new one cannot be allocated.
    pub fn take(&self) -> Result<Buffer<T>> {
        self.take_len(self.len)
    }

    /// As [`take`](Self::take), for a batch of only `len` elements.
    ///
    /// # Errors
    /// As for [`take`](Self::take), and if the pool's buffers are shorter.
    pub fn take_len(&self, len: usize) -> Result<Buffer<T>> {
        if len > self.len {
            let most = self.len;
            return Err(Error::Invalid(format!(
                "the pool's buffers have {most} elements, not {len}"
            )));
        }
        self.take_with(len, bytemuck::fill_zeroes)
    }

    /// A buffer that may still hold what its last user left, for one who will overwrite it all.
    ///
    /// # Errors
    /// As for [`take`](Self::take).
    pub fn take_dirty(&self) -> Result<Buffer<T>> {
        self.take_with(self.len, |_| ())
    }

    fn take_with(&self, len: usize, clean: impl FnOnce(&mut [u8])) -> Result<Buffer<T>> {
        let bytes = self.bytes.take(len.saturating_mul(size_of::<T>()), clean)?;
        Ok(Buffer { bytes, element: PhantomData })
    }

    /// How many buffers are waiting to be reused.
    pub fn idle(&self) -> usize {
        self.bytes.idle()
    }
}

impl<T: Element> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("dtype", &T::DTYPE)
            .field("len", &self.len)
            .field("idle", &self.idle())
            .finish()
    }
}
