//! Two unrelated processes, joined over a Unix socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use rtorchptr_arena as arena;

use super::message::{Message, outbound};
use super::{storage, wait};
use crate::{DType, Result, Size, TensorPtr};

/// One end of a two-way channel for tensors and bytes. Each direction has the full capacity.
///
/// Its descriptor is readable when [`recv`](Self::recv) has something to report, so it can go in
/// tokio's `AsyncFd` or any other poller. Call `recv` with a zero timeout until that times out.
///
/// ```
/// use rtorchptr::{Size, TensorPtr, shm};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("socket");
/// let listener = shm::listen(&path)?;
/// let client = shm::connect(&path, Size(1 << 20))?;
/// client.send(&[TensorPtr::from_owner(vec![1f32, 2.], &[2])?], b"frame 0", None)?;
///
/// let message = listener.accept(None)?.recv(None)?;
/// assert_eq!(message.tensors[0].to_vec::<f32>()?, [1., 2.]);
/// # Ok::<(), rtorchptr::Error>(())
/// ```
#[derive(Debug)]
pub struct Connection(arena::Connection);

/// Connects to the [`Listener`] at `path`, with a new arena of `capacity` bytes each way.
///
/// It does not wait to be accepted. If the listener has another version of the layout, its `accept`
/// says so, and so do our calls from then on.
///
/// # Errors
/// If nobody is listening there, or another user is.
pub fn connect(path: impl AsRef<Path>, capacity: Size) -> Result<Connection> {
    Ok(Connection(arena::connect(path, capacity.0, wait::up_to(None))?))
}

impl Connection {
    /// Sends a message, as [`Queue::put`](super::Queue::put) does.
    ///
    /// # Errors
    /// As for that, and [`Disconnected`](crate::Error::Disconnected) if the other end has gone.
    pub fn send(
        &self,
        tensors: &[TensorPtr],
        data: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        Ok(self.0.send(&outbound(tensors)?, data, wait::up_to(timeout))?)
    }

    /// Receives the oldest message.
    ///
    /// # Errors
    /// [`TimedOut`](crate::Error::TimedOut) if there is none by `timeout`, and
    /// [`Disconnected`](crate::Error::Disconnected) after the last from an end that has gone.
    /// [`BadPeer`](crate::Error::BadPeer) if what was sent does not pass the checks.
    pub fn recv(&self, timeout: Option<Duration>) -> Result<Message> {
        Message::new(self.0.recv(wait::up_to(timeout))?)
    }

    /// A tensor in this connection's arena, which [`send`](Self::send) does not copy. Its values are
    /// whatever was there before.
    ///
    /// # Errors
    /// As for [`Queue::put`](super::Queue::put).
    pub fn empty_tensor(
        &self,
        shape: &[usize],
        dtype: DType,
        timeout: Option<Duration>,
    ) -> Result<TensorPtr> {
        storage::empty_tensor(shape, dtype, |nbytes| self.0.allocate(nbytes, wait::up_to(timeout)))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Accepts [`Connection`]s from processes of the same user. Dropping it removes its socket file.
///
/// Its descriptor is readable when somebody is waiting to be accepted.
#[derive(Debug)]
pub struct Listener(arena::Listener);

/// Listens at `path`, in place of a socket that a dead listener has left there.
///
/// # Errors
/// If anything else is there, or the file cannot be made.
pub fn listen(path: impl AsRef<Path>) -> Result<Listener> {
    Ok(Listener(arena::listen(path)?))
}

impl Listener {
    /// The next connection. Those of other users are closed unseen, and one that has yet to say
    /// anything holds no other up.
    ///
    /// # Errors
    /// [`TimedOut`](crate::Error::TimedOut) if there is none by `timeout`. [`BadPeer`](crate::Error::BadPeer) for
    /// one that does not pass the checks, after which the listener is as good as before.
    pub fn accept(&self, timeout: Option<Duration>) -> Result<Connection> {
        Ok(Connection(self.0.accept(wait::up_to(timeout))?))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
