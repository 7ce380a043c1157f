//! Memory to fill in Rust and hand to torch, and a pool that takes it back.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

use crate::{Element, Error, Result, TensorPtr};

/// What torch's own allocator gives, and its kernels are tuned for.
const ALIGNMENT: usize = 64;

/// A place for one idle block. Only `try_lock` is used, so no thread and no forked child can wait.
type Slot = Mutex<Option<Box<[u8]>>>;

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
    /// `ALIGNMENT` bytes longer than the elements. Asking the allocator for the alignment instead
    /// would make it write every page, where `calloc` leaves large blocks to the kernel.
    block: Box<[u8]>,
    home: Option<Weak<[Slot]>>,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// `len` zeros.
    ///
    /// # Errors
    /// If they cannot be allocated.
    pub fn zeroed(len: usize) -> Result<Self> {
        let nbytes = len.saturating_mul(size_of::<T>());
        let block = bytemuck::try_zeroed_slice_box(nbytes.saturating_add(ALIGNMENT));
        let block = block.map_err(|()| Error::OutOfMemory { nbytes })?;
        Ok(Self { block, home: None, element: PhantomData })
    }

    /// See [`TensorPtr::from_owner`].
    ///
    /// # Errors
    /// If `shape` does not take exactly this many elements.
    pub fn into_tensor(self, shape: &[usize]) -> Result<TensorPtr> {
        TensorPtr::from_owner(self, shape)
    }

    fn range(&self) -> std::ops::Range<usize> {
        let start = self.block.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        start..start + self.block.len() - ALIGNMENT
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.block[self.range()])
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let range = self.range();
        bytemuck::cast_slice_mut(&mut self.block[range])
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

impl<T: Element> Drop for Buffer<T> {
    fn drop(&mut self) {
        let Some(slots) = self.home.as_ref().and_then(Weak::upgrade) else { return };
        let mut open = slots.iter().filter_map(|slot| slot.try_lock().ok());
        if let Some(mut empty) = open.find(|slot| slot.is_none()) {
            *empty = Some(mem::take(&mut self.block));
        }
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
    slots: Arc<[Slot]>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Pool<T> {
    /// A pool of buffers of `len` elements. It keeps up to `max_idle` of them, and at most 4096.
    pub fn new(len: usize, max_idle: usize) -> Self {
        let slots = (0..max_idle.min(4096)).map(|_| Slot::default()).collect();
        Self { slots, len, element: PhantomData }
    }

    /// A buffer of zeros.
    ///
    /// # Errors
    /// If none is idle and a new one cannot be allocated.
    pub fn take(&self) -> Result<Buffer<T>> {
        self.take_with(bytemuck::fill_zeroes)
    }

    /// A buffer that may still hold what its last user left, for one who will overwrite it all.
    ///
    /// # Errors
    /// As for [`take`](Self::take).
    pub fn take_dirty(&self) -> Result<Buffer<T>> {
        self.take_with(|_| ())
    }

    fn take_with(&self, clean: impl FnOnce(&mut [T])) -> Result<Buffer<T>> {
        let mut buffer = match self.slots.iter().find_map(|slot| slot.try_lock().ok()?.take()) {
            Some(block) => {
                let mut used = Buffer { block, home: None, element: PhantomData };
                clean(&mut used);
                used
            }
            None => Buffer::zeroed(self.len)?,
        };
        buffer.home = Some(Arc::downgrade(&self.slots));
        Ok(buffer)
    }

    /// How many buffers are waiting to be reused.
    pub fn idle(&self) -> usize {
        self.slots.iter().filter(|slot| slot.try_lock().is_ok_and(|slot| slot.is_some())).count()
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
