//! A queue with any number of senders and receivers.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rtorchptr_arena as arena;

use super::message::{Message, outbound};
use super::{storage, wait};
use crate::{DType, Result, Size, TensorPtr};

/// A queue of tensors and bytes, for any number of threads and processes.
///
/// A forked child can use it as it is. For any other process, see [`as_fds`](Self::as_fds).
///
/// ```
/// use rtorchptr::shm::Queue;
/// use rtorchptr::{DType, Size};
///
/// let queue = Queue::new(0, Size(1 << 20))?;
/// let ours = queue.empty_tensor(&[2], DType::I32, None)?;
/// queue.put(&[ours.clone()], b"label", None)?;
///
/// let message = queue.get(None)?;
/// ours.copy_from(&[4, 2])?;
/// assert_eq!(message.tensors[0].to_vec::<i32>()?, [4, 2]);
/// assert_eq!(message.data, b"label");
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Debug)]
pub struct Queue(pub(super) arena::Queue);

impl Queue {
    /// A queue of at most `maxsize` items, or any number if that is 0. `capacity` bounds the bytes
    /// that are queued, together with those that have been received and are still held.
    ///
    /// # Errors
    /// If `capacity` is 0 or over 8 TiB, or the system refuses.
    pub fn new(maxsize: usize, capacity: Size) -> Result<Self> {
        Ok(Self(arena::Queue::new(maxsize, capacity.0)?))
    }

    /// What another process needs for [`from_fds`](Self::from_fds). They are closed on `exec`.
    pub fn as_fds(&self) -> [BorrowedFd<'_>; 3] {
        self.0.as_fds()
    }

    /// Joins the queue that these are [the descriptors](Self::as_fds) of.
    ///
    /// # Errors
    /// If the first is not an arena with this version of the layout.
    pub fn from_fds(fds: [OwnedFd; 3]) -> Result<Self> {
        Ok(Self(arena::Queue::from_fds(fds)?))
    }

    /// Adds an item. Once this has returned, the item no longer depends on this process.
    ///
    /// Tensors in this queue's arena or from [`empty`](super::empty) are shared, and others are
    /// copied: only the bytes that they use. Views of one storage arrive as views of one storage.
    /// They keep their strides, unless the item would then not fit.
    ///
    /// # Errors
    /// Unless each tensor is dense and in host memory. [`TooLarge`](crate::Error::TooLarge) if the
    /// item could never fit, and [`TimedOut`](crate::Error::TimedOut) if it has not by `timeout`.
    pub fn put(&self, tensors: &[TensorPtr], data: &[u8], timeout: Option<Duration>) -> Result<()> {
        Ok(self.0.put(&outbound(tensors)?, data, wait::up_to(timeout))?)
    }

    /// Removes the oldest item.
    ///
    /// # Errors
    /// [`TimedOut`](crate::Error::TimedOut) if there is none by `timeout`.
    pub fn get(&self, timeout: Option<Duration>) -> Result<Message> {
        Message::new(self.0.get(wait::up_to(timeout))?)
    }

    /// A tensor in this queue's arena, which [`put`](Self::put) does not copy. Its values are
    /// whatever was there before.
    ///
    /// # Errors
    /// As for [`put`](Self::put).
    pub fn empty_tensor(
        &self,
        shape: &[usize],
        dtype: DType,
        timeout: Option<Duration>,
    ) -> Result<TensorPtr> {
        storage::empty_tensor(shape, dtype, |nbytes| self.0.allocate(nbytes, wait::up_to(timeout)))
    }

    /// The number of items just now.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no item just now.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there are `maxsize` items just now.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }
}
