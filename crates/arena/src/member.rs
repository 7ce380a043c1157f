//! Who is alive, as the kernel knows it.
//!
//! A member has an id, and locks a range of the arena's file that starts at an offset made from it.
//! The lock belongs to an open file description, so it lasts exactly until the last descriptor for
//! that is closed. Its length is the member's pid, which only error messages use.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::{io, process};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_UNLCK, F_WRLCK, c_int, c_short};

use crate::Result;
use crate::error::{damaged, os};
use crate::futex::Lock;
use crate::layout::{Mapping, reopen};

/// Between the ranges of two ids. It is more than any pid.
const SPACING: i64 = 1 << 23;

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) id: u32,
    pub(crate) file: OwnedFd,
}

impl Member {
    /// Ids come round again after 2^31, and one that is still in use is then passed over.
    pub(crate) fn new(mapping: &Mapping) -> Result<Self> {
        let (file, header) = (reopen(mapping.as_fd())?, mapping.header());
        for _ in 0..1 << 16 {
            let id = header.members.fetch_add(1, Relaxed) & Lock::MAX_ID;
            if id == 0 || id == header.lock.member() {
                continue;
            }
            match lock_call(file.as_fd(), F_OFD_SETLK, F_WRLCK, start(id), process::id().into()) {
                Ok(_) => return Ok(Self { id, file }),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(os("join an arena")(error)),
            }
        }
        Err(damaged("no member's id is free"))
    }

    /// Gives the lock the length of this process's pid. Its first byte stays locked throughout.
    pub(crate) fn sign(&self) {
        let (file, start, pid) = (self.file.as_fd(), start(self.id), process::id().into());
        lock_call(file, F_OFD_SETLK, F_WRLCK, start, pid).ok();
        lock_call(file, F_OFD_SETLK, F_UNLCK, start + pid, SPACING - pid).ok();
    }
}

impl Mapping {
    /// When in doubt it is, since the price of that is only a leak.
    pub(crate) fn is_alive(&self, id: u32) -> bool {
        !self.lock_of(id).is_ok_and(|lock| lock.l_type == F_UNLCK as c_short)
    }

    /// A member, for people.
    pub(crate) fn name(&self, id: u32) -> String {
        match self.lock_of(id) {
            Ok(lock) if lock.l_type != F_UNLCK as c_short => format!("process {}", lock.l_len),
            _ => "a process that has just ended".into(),
        }
    }

    fn lock_of(&self, id: u32) -> io::Result<libc::flock> {
        lock_call(self.as_fd(), F_OFD_GETLK, F_WRLCK, start(id), 1)
    }
}

fn start(id: u32) -> i64 {
    i64::from(id) * SPACING
}

fn lock_call(
    file: BorrowedFd<'_>,
    command: c_int,
    kind: c_int,
    l_start: i64,
    l_len: i64,
) -> io::Result<libc::flock> {
    let (l_type, l_whence) = (kind as c_short, libc::SEEK_SET as c_short);
    let mut lock = libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 };
    // SAFETY: both commands that we use take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
