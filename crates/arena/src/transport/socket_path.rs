//! Sockets at paths of any length.
//!
//! An address has room for 108 bytes. A longer path is reached through a descriptor, by its name in
//! `/proc/self/fd`.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{process, thread};

use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::{self, Errno};
use rustix::net::{self, SocketAddrUnix};

use crate::descriptor::path_of;
use crate::error::os;
use crate::{Error, Result};

/// How many milliseconds to wait for a folder's lock, which any process may be keeping.
const LOCK_TRIES: usize = 2000;

/// It stays the same wherever the process goes.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    let bytes = path.as_os_str().as_encoded_bytes();
    if bytes.is_empty() || bytes.contains(&0) {
        return Err(Error::Invalid(format!("the path of a socket cannot be {path:?}")));
    }
    std::path::absolute(path).map_err(os("find the socket's path"))
}

fn open(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

pub(crate) fn connect(socket: impl AsFd, absolute: &Path) -> io::Result<()> {
    match SocketAddrUnix::new(absolute) {
        Ok(address) => net::connect(socket, &address),
        Err(_) => {
            let file = open(absolute, OFlags::PATH)?;
            net::connect(socket, &SocketAddrUnix::new(path_of(&file))?)
        }
    }
}

pub(crate) fn bind(socket: impl AsFd, absolute: &Path) -> io::Result<()> {
    if let Ok(address) = SocketAddrUnix::new(absolute) {
        return net::bind(socket, &address);
    }
    let folder = open(folder_of(absolute), OFlags::PATH)?;
    if let Ok(address) =
        SocketAddrUnix::new(path_of(&folder).join(absolute.file_name().unwrap_or_default()))
    {
        return net::bind(socket, &address);
    }
    // Even its own name is too long.
    let draft = format!(".rtorchptr-{}-{}", process::id(), folder.as_raw_fd());
    net::bind(socket, &SocketAddrUnix::new(path_of(&folder).join(&draft))?)?;
    let linked = fs::linkat(&folder, &draft, fs::CWD, absolute, AtFlags::empty());
    fs::unlinkat(&folder, &draft, AtFlags::empty()).ok();
    linked.map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })
}

/// Runs `work` while no other caller does for a path in the same folder, if that can be locked.
pub(crate) fn in_turn<R>(absolute: &Path, work: impl FnOnce() -> R) -> R {
    let Ok(folder) = open(folder_of(absolute), OFlags::RDONLY) else { return work() };
    for _ in 0..LOCK_TRIES {
        if fs::flock(&folder, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK) {
            break;
        }
        thread::sleep(Duration::from_millis(1));
    }
    let result = work();
    // Closing would not unlock it if a child has been forked meanwhile.
    fs::flock(&folder, FlockOperation::Unlock).ok();
    result
}
