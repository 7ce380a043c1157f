//! The part of the runtime's table that leads to the one heap of the process.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

/// Names a limit or a recording.
pub(crate) type Id = u64;
/// That of the limits which have no guard.
pub(crate) const LASTING: Id = 0;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub(crate) struct Limits {
    pub(crate) live: usize,
    pub(crate) resident: usize,
}

impl Limits {
    pub(crate) const NONE: Self = Self { live: usize::MAX, resident: usize::MAX };
}

#[repr(C)]
pub(crate) struct Usage {
    pub(crate) installed: bool,
    pub(crate) live_bytes: usize,
    pub(crate) live_count: usize,
    pub(crate) peak_bytes: usize,
    pub(crate) cached_bytes: usize,
    pub(crate) limits: Limits,
}

/// A file and a line. The file is empty if it is not known.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Place<'a> {
    file: *const u8,
    length: usize,
    /// Or any number that the locator will know again.
    pub line: u32,
    /// Tells apart the calls that lead to one line, or is 0.
    pub stack: u32,
    borrow: PhantomData<&'a str>,
}

impl<'a> Place<'a> {
    /// No file and no line.
    pub const UNKNOWN: Self = Self::new("", 0);

    /// `line` counts from 1.
    pub const fn new(file: &'a str, line: u32) -> Self {
        Self { file: file.as_ptr(), length: file.len(), line, stack: 0, borrow: PhantomData }
    }

    /// The same, as reached by one stack of calls.
    pub const fn in_stack(self, stack: u32) -> Self {
        Self { stack, ..self }
    }

    pub(crate) fn file(self) -> &'a str {
        // SAFETY: only `new` sets these fields, to the parts of a `&'a str`.
        unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.file, self.length)) }
    }
}

/// Says where the calling thread is. It is called under the heap's lock, and its answer is used
/// before it is called again.
#[repr(C)]
pub(crate) struct Locator {
    pub(crate) state: *mut c_void,
    pub(crate) locate: unsafe extern "C" fn(*mut c_void) -> Place<'static>,
}

// SAFETY: whoever makes one promises that it may be called on any thread.
unsafe impl Send for Locator {}

/// What a recording is of.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Scope {
    /// A bit for each [`Origin`].
    pub origins: u8,
    /// Whether it has GPUs too.
    pub has_devices: bool,
}

impl Scope {
    /// What the heap itself hands out.
    pub(crate) const HEAP: Self =
        Self { origins: 1 << Origin::Allocated as u8, has_devices: false };

    #[inline]
    pub(crate) fn has(self, memory: Memory) -> bool {
        self.origins >> memory.origin as u8 & 1 == 1 && (self.has_devices || memory.device == HOST)
    }
}

/// In place of a GPU's index.
pub const HOST: i8 = -1;

/// A kind of memory, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Memory {
    /// Where it comes from.
    pub origin: Origin,
    /// The index of a GPU, or `HOST`.
    pub device: i8,
}

impl Memory {
    /// On the host.
    pub const fn host(origin: Origin) -> Self {
        Self { origin, device: HOST }
    }
}

/// It is told whether a GPU's allocator is locked, so that it must not wait for the GIL.
pub type Alarm = extern "C" fn(bool);

/// Memory that tensors use, and that our allocator did not make.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct External {
    /// The address of something that lives as long as the owner of the bytes.
    pub key: usize,
    /// What kind it is.
    pub memory: Memory,
    /// The address of the bytes.
    pub address: usize,
    /// The number of bytes.
    pub nbytes: usize,
}

/// Where memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Origin {
    /// torch's allocator for its device.
    Allocated,
    /// Another owner in this process.
    Wrapped,
    /// Memory that other processes have too.
    Shared,
    /// A file.
    Mapped,
}

/// A recording is read out as these. A `site` is the position of an earlier `Site`.
#[derive(Debug)]
#[repr(C, u8)]
#[allow(missing_docs, reason = "their names say it")]
pub enum Row<'a> {
    Site {
        place: Place<'a>,
        memory: Memory,
    },
    Live {
        site: usize,
        address: usize,
        nbytes: usize,
        serial: u64,
    },
    /// The `Total`s that follow make up the peak of all devices together.
    Peak {
        nbytes: usize,
    },
    /// They make up that of one.
    DevicePeak {
        device: i8,
    },
    /// They are the largest lines in this sample. It is quiet if nothing was allocated.
    Sample {
        nanoseconds: u64,
        nbytes: usize,
        is_quiet: bool,
    },
    Total {
        site: usize,
        nbytes: usize,
        count: usize,
    },
}

#[repr(C)]
pub(crate) struct Calls {
    /// Whether any recording needs to hear of external memory.
    pub(crate) wants_external: AtomicBool,
    pub(crate) add_external: extern "C" fn(External),
    pub(crate) remove_external: extern "C" fn(usize),
    /// Puts the heap in front of torch's allocator, unless another library has replaced that.
    pub(crate) hook: extern "C" fn() -> bool,
    /// Takes the cache's cap, and its idle time in nanoseconds.
    pub(crate) install: extern "C" fn(usize, u64),
    pub(crate) uninstall: extern "C" fn(),
    pub(crate) trim: extern "C" fn() -> usize,
    pub(crate) usage: extern "C" fn() -> Usage,
    pub(crate) reset_peak: extern "C" fn(),
    /// Whether the block at this address still has this serial.
    pub(crate) is_live: extern "C" fn(usize, u64) -> bool,
    /// The size of the heap's own block at this address, or 0.
    pub(crate) block_size: extern "C" fn(usize) -> usize,
    pub(crate) new_id: extern "C" fn() -> Id,
    pub(crate) set_limits: extern "C" fn(Id, Limits),
    /// The locator must stay usable until `close`.
    pub(crate) open: unsafe extern "C" fn(Id, Locator, Scope),
    /// Has the function called once, inside the allocator, when the total passes the level.
    pub(crate) set_alarm: extern "C" fn(Id, usize, Alarm),
    /// What is alive: on the host alone, or else everywhere.
    pub(crate) total: extern "C" fn(Id, bool) -> usize,
    /// Leaves so many recent nanoseconds out of the timeline.
    pub(crate) skip: extern "C" fn(Id, u64),
    /// Calls the function with the pointer and each row, under the heap's lock.
    pub(crate) read: unsafe extern "C" fn(Id, *mut c_void, Reader),
    pub(crate) close: extern "C" fn(Id),
}

pub(crate) type Reader = unsafe extern "C" fn(*mut c_void, Row<'_>);
