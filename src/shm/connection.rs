//! Two unrelated processes, joined over a Unix socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};

use super::arena::Arena;
use super::layout::{MAGIC, VERSION, check_version};
use super::route::Route;
use super::socket::{self, Packet};
use super::wait::Wait;
use super::{Message, damaged, os, registry};
use crate::{DType, Error, Result, Size, TensorPtr};

/// One end of a two-way channel for tensors and bytes. Both directions share one arena.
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
pub struct Connection {
    arena: Arc<Arena>,
    socket: OwnedFd,
    post: OwnedFd,
    /// The lane that we send on. We receive on the other.
    lane: usize,
}

/// Connects to the [`Listener`](super::Listener) at `path`, with a new arena of `capacity` bytes.
///
/// It does not wait to be accepted. If the listener has another version of the layout, its `accept`
/// says so, and so do our calls from then on.
///
/// # Errors
/// If nobody is listening there, or another user is.
pub fn connect(path: impl AsRef<Path>, capacity: Size) -> Result<Connection> {
    let (arena, (post, theirs)) = (registry::create(capacity.0)?, socket::pair()?);
    let (socket, address) = (socket::new()?, address(path.as_ref())?);
    loop {
        match net::connect(&socket, &address) {
            Ok(()) => break,
            // Its backlog is full.
            Err(Errno::AGAIN) => Wait::FOREVER.nap(thread::sleep)?,
            Err(errno) => return Err(os("connect")(errno)),
        }
    }
    if !is_same_user(socket.as_fd())? {
        return Err(os("connect to another user's listener")(Errno::ACCESS));
    }
    if !greet(socket.as_fd(), &[arena.mapping.as_fd(), theirs.as_fd()])? {
        return Err(os("pass the arena")(Errno::TOOMANYREFS));
    }
    Ok(Connection { arena, socket, post, lane: 0 })
}

pub(super) fn address(path: &Path) -> Result<SocketAddrUnix> {
    let address = SocketAddrUnix::new(path).ok().filter(|_| !path.as_os_str().is_empty());
    address.ok_or_else(|| {
        Error::Invalid(format!("the path of a socket has 1 to 108 bytes and no NUL, not {path:?}"))
    })
}

pub(super) fn is_same_user(socket: BorrowedFd<'_>) -> Result<bool> {
    let peer = net::sockopt::socket_peercred(socket).map_err(os("identify the other process"))?;
    Ok(peer.uid == rustix::process::geteuid())
}

/// The one packet that every version must understand.
fn greet(socket: BorrowedFd<'_>, files: &[BorrowedFd<'_>]) -> Result<bool> {
    socket::send(socket, [MAGIC, VERSION.to_le_bytes()].as_flattened(), files)
}

impl Connection {
    /// The listener's end, given the other's first packet.
    pub(super) fn answer(socket: OwnedFd, greeting: Packet) -> Result<Self> {
        check_version(greeting.words[0], u64::from_le_bytes(greeting.words[1]))
            .inspect_err(|_| _ = greet(socket.as_fd(), &[]))?;
        let [arena, post] = <[_; 2]>::try_from(greeting.into_files()?)
            .map_err(|_| damaged("the greeting does not have two descriptors"))?;
        Ok(Self { arena: registry::open(arena.as_fd())?, socket, post, lane: 1 })
    }

    fn route(&self, lane: usize) -> Route<'_> {
        Route { arena: &self.arena, lane, post: self.post.as_fd(), bell: Some(self.as_fd()) }
    }

    /// Sends a message, as [`Queue::put`](super::Queue::put) does.
    ///
    /// # Errors
    /// As for that, and [`Disconnected`](Error::Disconnected) if the other end has gone.
    pub fn send(
        &self,
        tensors: &[TensorPtr],
        data: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        self.route(self.lane).send(tensors, data, Wait::new(timeout))
    }

    /// Receives the oldest message.
    ///
    /// # Errors
    /// [`TimedOut`](Error::TimedOut) if there is none by `timeout`, and
    /// [`Disconnected`](Error::Disconnected) after the last from an end that has gone.
    /// [`BadPeer`](Error::BadPeer) if what was sent does not pass the checks.
    pub fn recv(&self, timeout: Option<Duration>) -> Result<Message> {
        self.route(1 - self.lane).receive(Wait::new(timeout))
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
        let check = || self.route(self.lane).check_peer();
        self.arena.empty_tensor(shape, dtype, Wait::new(timeout), check)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
