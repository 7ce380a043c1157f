//! How large an arena this process may have.

#![expect(unsafe_code)]

use std::fs;

use rustix::process::{Resource, getrlimit};

use crate::shared::layout::MAX_CAPACITY;

fn limit(resource: Resource) -> Option<usize> {
    getrlimit(resource).current.map(|limit| limit as usize)
}

/// `ulimit -f`, which counts a file's holes too. To pass it is to get `SIGXFSZ`.
pub(crate) fn file_size() -> usize {
    limit(Resource::Fsize).unwrap_or(usize::MAX)
}

/// What is left of `ulimit -v`.
pub(crate) fn address_space() -> usize {
    let used = || {
        let statm = fs::read_to_string("/proc/self/statm").ok()?;
        Some(statm.split(' ').next()?.parse::<usize>().ok()? * rustix::param::page_size())
    };
    limit(Resource::As).map_or(usize::MAX, |limit| limit.saturating_sub(used().unwrap_or(0)))
}

/// More than could ever be in use at once: twice the machine's memory.
pub(crate) fn beyond_memory() -> usize {
    // SAFETY: this has no precondition.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as usize;
    pages.saturating_mul(2 * rustix::param::page_size()).min(MAX_CAPACITY)
}

/// A capacity that outlasts the machine's memory, or else takes a modest part of the limits.
pub(crate) fn ample_capacity() -> usize {
    beyond_memory().min(address_space() / 8).min(file_size() / 2).max(1 << 20)
}
