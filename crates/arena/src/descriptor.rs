//! Descriptors that the process may close behind our back, as a daemon does.
//!
//! Their numbers then go to its own files. So each is checked before it is used or closed.

#![expect(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, OFlags};

/// Above any limit on descriptors, so every call on it fails with `EBADF`.
const NEVER_OPEN: RawFd = RawFd::MAX;

/// # Invariants
/// It owns `number` for as long as that has the file that `identity` is of.
#[derive(Debug)]
pub(crate) struct Descriptor {
    number: RawFd,
    /// A device, an inode, and whether it must have the [mark].
    identity: [AtomicU64; 3],
}

/// Every eventfd and epoll has the same inode, so ours are told by a flag that means nothing to them.
pub(crate) fn mark(anonymous: OwnedFd) -> rustix::io::Result<OwnedFd> {
    fs::fcntl_setfl(&anonymous, fs::fcntl_getfl(&anonymous)? | OFlags::APPEND).map(|()| anonymous)
}

/// A path that leads to the file for as long as the descriptor is open.
pub(crate) fn path_of(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

impl From<OwnedFd> for Descriptor {
    fn from(fd: OwnedFd) -> Self {
        let new = Self { number: fd.into_raw_fd(), identity: Default::default() };
        new.identify();
        new
    }
}

impl Descriptor {
    fn unchecked(&self) -> BorrowedFd<'_> {
        // SAFETY: it is not -1. If it has been closed, it is only asked what it is.
        unsafe { BorrowedFd::borrow_raw(self.number) }
    }

    fn is_marked(&self) -> bool {
        fs::fcntl_getfl(self.unchecked()).is_ok_and(|flags| flags.contains(OFlags::APPEND))
    }

    /// Takes whatever has its number now for its own.
    pub(crate) fn identify(&self) {
        let (device, inode) =
            fs::fstat(self.unchecked()).map_or((0, 0), |it| (it.st_dev, it.st_ino));
        let found = [device, inode, self.is_marked().into()];
        self.identity.iter().zip(found).for_each(|(part, value)| part.store(value, Relaxed));
    }

    /// Its number, unless that has been closed.
    pub(crate) fn number(&self) -> Option<RawFd> {
        let [device, inode, must_be_marked] = self.identity.each_ref().map(|it| it.load(Relaxed));
        let is_same =
            fs::fstat(self.unchecked()).is_ok_and(|it| (it.st_dev, it.st_ino) == (device, inode));
        (is_same && (must_be_marked == 0 || self.is_marked())).then_some(self.number)
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: by the invariant it is ours until we close it, or else it can never be anybody's.
        unsafe { BorrowedFd::borrow_raw(self.number().unwrap_or(NEVER_OPEN)) }
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some(number) = self.number() {
            // SAFETY: by the invariant it is ours, and this is its last use.
            unsafe { libc::close(number) };
        }
    }
}
