//! What the copies of this crate say to the one heap of the process.
//!
//! They may come from different compilers, so all here is plain C. Any change to it needs a new
//! name for the forwarder, in `cpp/memory.h`.

use std::ffi::c_void;
use std::marker::PhantomData;

/// Names a limit or a recording.
pub(super) type Id = u64;
/// That of the limits which have no guard.
pub(super) const LASTING: Id = 0;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(super) struct Limits {
    pub(super) live: usize,
    pub(super) resident: usize,
}

impl Limits {
    pub(super) const NONE: Self = Self { live: usize::MAX, resident: usize::MAX };
}

#[repr(C)]
pub(super) struct Usage {
    pub(super) installed: bool,
    pub(super) live_bytes: usize,
    pub(super) live_count: usize,
    pub(super) peak_bytes: usize,
    pub(super) cached_bytes: usize,
    pub(super) limits: Limits,
}

/// A file and a line. The file is empty if it is not known.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Place<'a> {
    file: *const u8,
    length: usize,
    pub(super) line: u32,
    borrow: PhantomData<&'a str>,
}

impl<'a> Place<'a> {
    /// No file and no line.
    pub const UNKNOWN: Self = Self::new("", 0);

    /// `line` counts from 1.
    pub const fn new(file: &'a str, line: u32) -> Self {
        Self { file: file.as_ptr(), length: file.len(), line, borrow: PhantomData }
    }

    pub(super) fn file(self) -> &'a str {
        // SAFETY: these are the parts of a `&'a str`.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.file, self.length)) }
    }
}

/// Says where the calling thread is. It is called under the heap's lock, and its answer is used
/// before it is called again.
#[repr(C)]
pub(super) struct Locator {
    pub(super) state: *mut c_void,
    pub(super) locate: unsafe extern "C" fn(*mut c_void) -> Place<'static>,
}

// SAFETY: whoever makes one promises that it may be called on any thread.
unsafe impl Send for Locator {}

/// A recording is read out as these. A `site` is the position of an earlier `Site`.
#[repr(C, u8)]
pub(super) enum Row<'a> {
    Site(Place<'a>),
    Live {
        site: usize,
        address: usize,
        nbytes: usize,
        serial: u64,
    },
    /// The `Share`s that follow make up the peak.
    Peak {
        nbytes: usize,
    },
    /// The `Share`s that follow are the largest in this sample.
    Sample {
        nanoseconds: u64,
        nbytes: usize,
    },
    Share {
        site: usize,
        nbytes: usize,
        count: usize,
    },
}

#[repr(C)]
pub(super) struct Table {
    /// Takes the cache's cap, and its idle time in nanoseconds.
    pub(super) install: extern "C" fn(usize, u64),
    pub(super) uninstall: extern "C" fn(),
    pub(super) trim: extern "C" fn() -> usize,
    pub(super) usage: extern "C" fn() -> Usage,
    pub(super) reset_peak: extern "C" fn(),
    /// Whether the block at this address still has this serial.
    pub(super) is_live: extern "C" fn(usize, u64) -> bool,
    pub(super) new_id: extern "C" fn() -> Id,
    pub(super) set_limits: extern "C" fn(Id, Limits),
    /// The locator must stay usable until `close`.
    pub(super) open: unsafe extern "C" fn(Id, Locator),
    /// Calls the function with the pointer and each row, under the heap's lock.
    pub(super) read: unsafe extern "C" fn(Id, *mut c_void, Reader),
    pub(super) close: extern "C" fn(Id),
}

pub(super) type Reader = unsafe extern "C" fn(*mut c_void, Row<'_>);
