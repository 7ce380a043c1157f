//! Who is alive, as the kernel knows it.
//!
//! A holder has an id that is never used again, and locks the byte of the arena's file at that
//! offset. The lock belongs to an open file description, so it lasts exactly until the last
//! descriptor for that is closed. Pids, their reuse and their namespaces play no part.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, Mode, OFlags};

use super::futex::Lock;
use super::layout::Mapping;
use super::{damaged, os};
use crate::Result;

#[derive(Debug)]
pub(super) struct Holder {
    pub(super) id: u32,
    pub(super) file: OwnedFd,
}

impl Holder {
    pub(super) fn new(mapping: &Mapping) -> Result<Self> {
        let file = reopen(mapping.as_fd())?;
        let next = |last| (last < Lock::MAX_ID).then(|| last + 1);
        let last = mapping.header().holders.fetch_update(Relaxed, Relaxed, next);
        let id = last.map_err(|_| damaged("it has run out of holder ids"))? + 1;
        lock_call(file.as_fd(), libc::F_OFD_SETLK, id).map_err(os("join an arena"))?;
        mapping.sign(id);
        Ok(Self { id, file })
    }
}

impl Mapping {
    /// When in doubt it is, since the price of that is only a leak.
    pub(super) fn is_alive(&self, id: u32) -> bool {
        let found = lock_call(self.as_fd(), libc::F_OFD_GETLK, id);
        !found.is_ok_and(|lock| lock.l_type == libc::F_UNLCK as libc::c_short)
    }

    /// Records that this holder is in this process.
    pub(super) fn sign(&self, id: u32) {
        self.pid_slot(id).store(std::process::id(), Relaxed);
    }

    pub(super) fn pid(&self, id: u32) -> u32 {
        self.pid_slot(id).load(Relaxed)
    }

    fn pid_slot(&self, id: u32) -> &AtomicU32 {
        let pids = &self.header().pids;
        &pids[id as usize % pids.len()]
    }
}

/// A new open file description for the same file. `dup` would share the old one, and its locks.
pub(super) fn reopen(file: BorrowedFd<'_>) -> Result<OwnedFd> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
        .map_err(os("open an arena through /proc/self/fd"))
}

fn lock_call(file: BorrowedFd<'_>, command: libc::c_int, id: u32) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: id.into(),
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}
