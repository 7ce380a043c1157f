//! Two unrelated processes, joined over a Unix socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rustix::io::Errno;

use super::convoy::Convoy;
use super::route::{Doorbell, Route};
use super::socket::{self, Packet};
use super::socket_path;
use crate::Message;
use crate::descriptor::Descriptor;
use crate::error::{damaged, os};
use crate::process::arena::Arena;
use crate::process::registry;
use crate::shared::layout::{Kind, MAGIC, VERSION, check_version};
use crate::wait::Wait;
use crate::{Error, Result, SharedBytes, Storage, Tensor};

/// One end of a two-way channel for tensors and bytes. Each direction has the full capacity.
///
/// Its descriptor is readable when [`recv`](Self::recv) has something to report, so it can go in
/// tokio's `AsyncFd` or any other poller. Call `recv` with a zero timeout until that times out.
#[derive(Debug)]
pub struct Connection {
    arena: Arc<Arena>,
    socket: Descriptor,
    ticket_socket: Descriptor,
    convoy: Convoy,
    /// The side that we send on. We receive on the other.
    side: usize,
    /// Whether the user has the socket's descriptor.
    is_polled: AtomicBool,
}

/// Connects to the [`Listener`](crate::Listener) at `path`, with a new arena of `capacity` bytes each way.
///
/// It waits only while the listener's backlog is full, and not to be accepted.
/// If the listener has another version of the layout, its `accept`
/// says so, and so do our calls from then on.
///
/// # Errors
/// If nobody is listening there, or another user is.
pub fn connect(
    path: impl AsRef<Path>,
    capacity: usize,
    wait: impl Into<Wait>,
) -> Result<Connection> {
    let (arena, (ticket_socket, theirs)) =
        (registry::create(capacity, Kind::Bounded)?, socket::pair()?);
    let (socket, path) = (socket::new()?, socket_path::absolute(path.as_ref())?);
    let wait = wait.into();
    loop {
        match socket_path::connect(&socket, &path) {
            Ok(()) => break,
            // Its backlog is full.
            Err(Errno::AGAIN) if wait.is_over() => {
                return Err(Error::TimedOut("the listener is not accepting".into()));
            }
            Err(Errno::AGAIN) => wait.sleep(thread::sleep)?,
            Err(errno) => return Err(os("connect")(errno)),
        }
    }
    if !socket::is_same_user(socket.as_fd())? {
        return Err(os("connect to another user's listener")(Errno::ACCESS));
    }
    if !greet(socket.as_fd(), &[arena.mapping.as_fd(), theirs.as_fd()])? {
        return Err(os("pass the arena")(Errno::TOOMANYREFS));
    }
    Ok(Connection {
        arena,
        socket: socket.into(),
        ticket_socket: ticket_socket.into(),
        convoy: Convoy::new(),
        side: 0,
        is_polled: AtomicBool::new(false),
    })
}

/// The one packet that every version must understand.
fn greet(socket: BorrowedFd<'_>, files: &[BorrowedFd<'_>]) -> Result<bool> {
    socket::send(socket, [MAGIC, VERSION.to_le_bytes()].as_flattened(), files)
}

impl Connection {
    /// What the other end's first packet gives the listener's. The packet is left in the socket.
    pub(crate) fn open(socket: BorrowedFd<'_>, greeting: Packet) -> Result<(Arc<Arena>, OwnedFd)> {
        check_version(greeting.words[0], u64::from_le_bytes(greeting.words[1]))
            .inspect_err(|_| _ = greet(socket, &[]))?;
        let [arena, ticket_socket] = <[_; 2]>::try_from(greeting.into_files()?)
            .map_err(|_| damaged("the greeting does not have two descriptors"))?;
        Ok((registry::open(arena.as_fd())?, ticket_socket))
    }

    /// The listener's end.
    pub(crate) fn answer(
        socket: Descriptor,
        (arena, ticket_socket): (Arc<Arena>, OwnedFd),
    ) -> Self {
        Self {
            arena,
            socket,
            ticket_socket: ticket_socket.into(),
            convoy: Convoy::new(),
            side: 1,
            is_polled: AtomicBool::new(false),
        }
    }

    fn route(&self, side: usize) -> Route<'_> {
        let doorbell = Doorbell { socket: &self.socket, is_polled: &self.is_polled };
        Route {
            arena: &self.arena,
            side,
            ticket_socket: &self.ticket_socket,
            convoy: &self.convoy,
            doorbell: Some(doorbell),
        }
    }

    /// Sends a message, as [`Queue::put`](crate::Queue::put) does.
    ///
    /// # Errors
    /// As for that, and [`Disconnected`](Error::Disconnected) if the other end has gone.
    pub fn send(
        &self,
        tensors: &[Tensor<impl Storage>],
        data: &[u8],
        wait: impl Into<Wait>,
    ) -> Result<()> {
        self.route(self.side).send(tensors, data, wait.into())
    }

    /// Receives the oldest message.
    ///
    /// # Errors
    /// [`TimedOut`](Error::TimedOut) if there is none in time, and
    /// [`Disconnected`](Error::Disconnected) after the last from an end that has gone.
    /// [`BadPeer`](Error::BadPeer) if what was sent does not pass the checks.
    pub fn recv(&self, wait: impl Into<Wait>) -> Result<Message> {
        self.route(1 - self.side).receive(wait.into())
    }

    /// Bytes in this connection's arena, which [`send`](Self::send) does not copy. They hold
    /// whatever was there before.
    ///
    /// # Errors
    /// As for [`Queue::put`](crate::Queue::put).
    pub fn allocate(&self, nbytes: usize, wait: impl Into<Wait>) -> Result<SharedBytes> {
        self.route(self.side).allocate(nbytes, wait.into())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        if !self.is_polled.swap(true, Relaxed) {
            self.route(1 - self.side).clear_doorbell();
        }
        self.socket.as_fd()
    }
}

impl AsRawFd for Connection {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
