//! A queue with any number of senders and receivers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::convoy::Convoy;
use super::route::Route;
use super::socket;
use crate::descriptor::Descriptor;
use crate::process::arena::Arena;
use crate::process::registry;
use crate::shared::layout::Kind;
use crate::wait::Wait;
use crate::{Message, limits};
use crate::{Result, SharedBytes, Storage, Tensor};

/// A queue of tensors and bytes, for any number of threads and processes.
///
/// A forked child can use it as it is. For any other process, see [`as_fds`](Self::as_fds).
#[derive(Debug)]
pub struct Queue {
    arena: Arc<Arena>,
    sending_socket: Descriptor,
    receiving_socket: Descriptor,
    convoy: Convoy,
}

impl Queue {
    /// A queue of at most `maxsize` items, or any number if that is 0. `capacity` bounds the bytes
    /// that are queued, together with those that have been received and are still held.
    ///
    /// # Errors
    /// If `capacity` is 0 or over 8 TiB, or the system refuses.
    pub fn new(maxsize: usize, capacity: usize) -> Result<Self> {
        Self::of_kind(Kind::Bounded, maxsize, capacity)
    }

    /// A queue that takes as much memory as it needs. Under a tight `ulimit -v` or `-f`, what does
    /// not fit its arena travels as [`SharedBytes::new`]'s do.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn growing() -> Result<Self> {
        Self::of_kind(Kind::Growing, 0, limits::ample_capacity())
    }

    /// As [`growing`](Self::growing), with at most `maxsize` items unless that is 0. A sender also waits while
    /// 1 GiB is queued. What has been received counts for nothing.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn elastic(maxsize: usize) -> Result<Self> {
        Self::of_kind(Kind::Elastic, maxsize, limits::ample_capacity())
    }

    fn of_kind(kind: Kind, maxsize: usize, capacity: usize) -> Result<Self> {
        let (arena, (sending_socket, receiving_socket)) =
            (registry::create(capacity, kind)?, socket::pair()?);
        arena.mapping.header().maxsize.set(maxsize);
        Ok(Self {
            arena,
            sending_socket: sending_socket.into(),
            receiving_socket: receiving_socket.into(),
            convoy: Convoy::new(),
        })
    }

    /// What another process needs for [`from_fds`](Self::from_fds). They are closed on `exec`.
    pub fn as_fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.arena.mapping.as_fd(), self.sending_socket.as_fd(), self.receiving_socket.as_fd()]
    }

    /// Joins the queue that these are [the descriptors](Self::as_fds) of.
    ///
    /// # Errors
    /// If the first is not an arena with this version of the layout.
    pub fn from_fds([arena, sending_socket, receiving_socket]: [OwnedFd; 3]) -> Result<Self> {
        Ok(Self {
            arena: registry::open(arena.as_fd())?,
            sending_socket: sending_socket.into(),
            receiving_socket: receiving_socket.into(),
            convoy: Convoy::new(),
        })
    }

    fn route<'a>(&'a self, ticket_socket: &'a Descriptor) -> Route<'a> {
        Route { arena: &self.arena, side: 0, ticket_socket, convoy: &self.convoy, doorbell: None }
    }

    /// Adds an item. Once this has returned, the item no longer depends on this process.
    ///
    /// Tensors in this queue's arena or from [`SharedBytes::new`] are shared, and others are
    /// copied: only the bytes that they use. Views of one storage arrive as views of one storage.
    /// They keep their strides, unless the item would then not fit.
    ///
    /// # Errors
    /// Unless each tensor fits its storage. [`TooLarge`](crate::Error::TooLarge) if the
    /// item could never fit, and [`TimedOut`](crate::Error::TimedOut) if it has not in time.
    pub fn put(
        &self,
        tensors: &[Tensor<impl Storage>],
        data: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        self.route(&self.sending_socket).send(tensors, data, wait.into())
    }

    /// Removes the oldest item.
    ///
    /// # Errors
    /// [`TimedOut`](crate::Error::TimedOut) if there is none in time.
    pub fn get(&self, wait: impl Into<Wait>) -> Result<Message> {
        self.route(&self.receiving_socket).receive(wait.into())
    }

    /// Bytes in this queue's arena, which [`put`](Self::put) does not copy. They hold
    /// whatever was there before.
    ///
    /// # Errors
    /// As for [`put`](Self::put).
    pub fn allocate(&self, nbytes: usize, wait: impl Into<Wait>) -> Result<SharedBytes> {
        self.route(&self.sending_socket).allocate(nbytes, wait.into())
    }

    /// The number of items just now.
    pub fn len(&self) -> usize {
        self.arena.mapping.header().sides[0].len()
    }

    /// Whether there is no item just now.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether there are `maxsize` items just now.
    pub fn is_full(&self) -> bool {
        (1..=self.len()).contains(&self.arena.mapping.header().maxsize.get())
    }
}
