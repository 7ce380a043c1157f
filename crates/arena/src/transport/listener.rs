//! Waiting for connections at a path.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, process};

use rustix::event::PollFlags;
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net;

use super::pending_clients::PendingClients;
use super::{socket, socket_path};
use crate::Connection;
use crate::error::os;
use crate::wait::Wait;
use crate::{Error, Result};

/// Accepts [`Connection`]s from processes of the same user. Dropping it removes its socket file.
///
/// Its descriptor is readable when somebody is waiting to be accepted.
#[derive(Debug)]
pub struct Listener {
    /// Removed before the socket is closed, so that no successor can have taken the path.
    _file: SocketFile,
    pending: PendingClients,
}

/// Listens at `path`, in place of a socket that a dead listener has left there.
///
/// # Errors
/// If anything else is there, or the file cannot be made.
pub fn listen(path: impl AsRef<Path>) -> Result<Listener> {
    let socket = socket::new()?;
    Ok(Listener {
        _file: SocketFile::listen(&socket, path.as_ref())?,
        pending: PendingClients::new(socket)?,
    })
}

/// It is removed with this, but only if it is still the same file, and not by a forked child.
#[derive(Debug)]
pub(crate) struct SocketFile {
    path: PathBuf,
    inode: u64,
    pid: u32,
}

impl SocketFile {
    pub(crate) fn listen(socket: &impl AsFd, path: &Path) -> Result<Self> {
        let path = socket_path::absolute(path)?;
        // The file gets this mode as it is made, so it is never open to others.
        rustix::fs::fchmod(socket, Mode::RUSR | Mode::WUSR).map_err(os("listen"))?;
        // Of two that find an abandoned socket, the second must not remove the first's new one.
        socket_path::in_turn(&path, || {
            if is_abandoned(&path)? {
                fs::remove_file(&path).map_err(os("remove an abandoned socket"))?;
            }
            let bound = socket_path::bind(socket, &path);
            bound.and_then(|()| net::listen(socket, libc::SOMAXCONN)).map_err(os("listen"))
        })?;
        let inode = fs::symlink_metadata(&path).map_err(os("listen"))?.ino();
        Ok(Self { path, inode, pid: process::id() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let is_ours = |file: fs::Metadata| file.ino() == self.inode;
        if process::id() == self.pid && fs::symlink_metadata(&self.path).is_ok_and(is_ours) {
            fs::remove_file(&self.path).ok();
        }
    }
}

fn is_abandoned(path: &Path) -> Result<bool> {
    Ok(fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && socket_path::connect(socket::new()?, path) == Err(Errno::CONNREFUSED))
}

impl Listener {
    /// The next connection. Those of other users are closed unseen, and one that has yet to say
    /// anything holds no other up.
    ///
    /// # Errors
    /// [`TimedOut`](Error::TimedOut) if there is none in time. [`BadPeer`](Error::BadPeer) for
    /// one that does not pass the checks, after which the listener is as good as before. If this
    /// process is short of descriptors, the client goes on waiting for a later call.
    pub fn accept(&self, wait: impl Into<Wait>) -> Result<Connection> {
        let wait = wait.into();
        loop {
            if let Some(connection) = self.pending.admit()? {
                return Ok(connection);
            } else if wait.is_over() {
                return Err(Error::TimedOut("nobody has connected".into()));
            }
            wait.sleep(|limit| _ = socket::ready(self.as_fd(), PollFlags::IN, limit))?;
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pending.as_fd()
    }
}

impl AsRawFd for Listener {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
