//! Who is alive, as the kernel knows it.
//!
//! A member has an id, and locks a range of the arena's file that starts at an offset made from it.
//! The lock belongs to an open file description, so it lasts exactly until the last descriptor for
//! that is closed, and its last mapping has gone. Its length is the member's pid, which only error messages use.
//!
//! A member also counts its forks. The child of each locks a byte that stands for that fork,
//! which keeps alive whatever the member held then.

#![expect(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::{io, process};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int, c_short};

use super::futex::Lock;
use super::mapping::{Mapping, reopen};
use crate::Result;
use crate::descriptor::Descriptor;
use crate::error::{damaged, os};
use crate::mmap::Mmap;

/// Between the ranges of two ids. It is more than any pid.
const SPACING: i64 = 1 << 23;
/// Where the bytes that stand for forks start, after the range of the last id.
const FORK_BYTES: i64 = SPACING << 31;
/// More forks than one member makes.
pub(crate) const FOREVER: u32 = 1 << 31;

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) id: u32,
    pub(crate) file: Descriptor,
    anchor: Option<Anchor>,
}

/// A mapping keeps its open file description, and so the locks, after the last descriptor has been closed.
/// No child inherits it, unless it is [shared](Member::share_anchor).
#[derive(Debug)]
struct Anchor {
    page: ManuallyDrop<Mmap>,
    pid: u32,
}

impl Drop for Anchor {
    fn drop(&mut self) {
        if self.pid == process::id() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.page) }
        }
    }
}

/// One fork of one member.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fork {
    pub(crate) member: u32,
    pub(crate) number: u32,
}

/// How long a hold lasts: while a child of one of the forks `first_fork..until` of `member` lives.
/// Until the member drops it, `until` is [`FOREVER`], and it also lasts while the member lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub(crate) member: u32,
    pub(crate) first_fork: u32,
    pub(crate) until: u32,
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
                Ok(_) => return Ok(Self { id, file: file.into(), anchor: None }),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(os("join an arena")(error)),
            }
        }
        Err(damaged("no member's id is free"))
    }

    /// Has it live as long as this process, even if that closes every descriptor. The caller keeps other
    /// threads from forking.
    pub(crate) fn anchor(&mut self) {
        self.anchor = Mmap::private(self.file.as_fd(), 1).ok().map(|page| {
            page.set_inherited(false);
            Anchor { page: ManuallyDrop::new(page), pid: process::id() }
        });
    }

    /// Has it live as long as any later child does too.
    pub(crate) fn share_anchor(&self) {
        self.anchor.iter().for_each(|anchor| anchor.page.set_inherited(true));
    }

    /// Gives the lock the length of this process's pid. Its first byte stays locked throughout.
    pub(crate) fn sign(&self) {
        let (file, start, pid) = (self.file.as_fd(), start(self.id), process::id().into());
        lock_call(file, F_OFD_SETLK, F_WRLCK, start, pid).ok();
        lock_call(file, F_OFD_SETLK, F_UNLCK, start + pid, SPACING - pid).ok();
    }

    pub(crate) fn lock_fork(&self, fork: Fork) -> Result<()> {
        let locked = lock_call(self.file.as_fd(), F_OFD_SETLK, F_RDLCK, fork.byte(), 1);
        locked.map(drop).map_err(os("inherit an arena"))
    }

    pub(crate) fn unlock_fork(&self, fork: Fork) {
        lock_call(self.file.as_fd(), F_OFD_SETLK, F_UNLCK, fork.byte(), 1).ok();
    }
}

impl Fork {
    fn byte(self) -> i64 {
        FORK_BYTES
            + i64::from(self.member & Lock::MAX_ID) * i64::from(FOREVER)
            + i64::from(self.number)
    }
}

impl Mapping {
    pub(crate) fn is_alive(&self, id: u32) -> bool {
        self.is_locked(start(id), 1)
    }

    pub(crate) fn lasts(&self, Lifetime { member, first_fork, until }: Lifetime) -> bool {
        until == FOREVER && self.is_alive(member)
            || first_fork < until
                && self.is_locked(
                    Fork { member, number: first_fork }.byte(),
                    (until - first_fork).into(),
                )
    }

    /// If the kernel cannot say, it counts as locked, which at worst leaks a block.
    fn is_locked(&self, start: i64, len: i64) -> bool {
        let lock = lock_call(self.as_fd(), F_OFD_GETLK, F_WRLCK, start, len);
        !lock.is_ok_and(|lock| lock.l_type == F_UNLCK as c_short)
    }

    /// A member, for people.
    pub(crate) fn name(&self, id: u32) -> String {
        match lock_call(self.as_fd(), F_OFD_GETLK, F_WRLCK, start(id), 1) {
            Ok(lock) if lock.l_type != F_UNLCK as c_short => format!("process {}", lock.l_len),
            _ => "a process that has ended".into(),
        }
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
