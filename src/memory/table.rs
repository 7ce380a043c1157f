//! The way to the one heap of the process, however many extensions link this crate.
//!
//! The first copy that needs the allocator leaves its table with the forwarder, where the others
//! find it, with or without Python. They may come from different compilers, so all here is plain C.
//! Any change to it needs a new name for the forwarder, in `cpp/memory.h`.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::host::{self, change, with};
use super::ledger::Ledger;
use crate::ffi::libtorch;
use crate::ffi::memory::forwarder_table;
use crate::{Error, Result};

/// Names a limit or a ledger.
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
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Place<'a> {
    file: *const u8,
    length: usize,
    pub(super) line: u32,
    borrow: PhantomData<&'a str>,
}

impl<'a> Place<'a> {
    pub(crate) const UNKNOWN: Self = Self::new("", 0);

    pub(crate) const fn new(file: &'a str, line: u32) -> Self {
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

/// A ledger is read out as these. A `site` is the position of an earlier `Site`.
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

static OWN: Table = Table {
    install,
    uninstall,
    trim,
    usage,
    reset_peak,
    is_live,
    new_id,
    set_limits,
    open,
    read,
    close,
};

fn published() -> Option<&'static Table> {
    libtorch::require();
    // SAFETY: a forwarder is only ever given a `&'static Table`.
    unsafe { forwarder_table().cast::<Table>().as_ref() }
}

/// The table, without touching torch's allocator.
pub(super) fn get() -> &'static Table {
    published().unwrap_or(&OWN)
}

/// The table, with the forwarder in place.
pub(super) fn engaged() -> Result<&'static Table> {
    libtorch::require();
    host::insert(&OWN);
    published().ok_or_else(|| {
        Error::Unsupported(
            "torch's CPU allocator has been replaced already, by another library or by another \
             version of rtorchptr"
                .into(),
        )
    })
}

extern "C" fn install(cap: usize, idle: u64) {
    change(|heap| {
        heap.installed = true;
        (heap.cache_cap, heap.cache_idle) = (cap, Duration::from_nanos(idle));
    });
}

extern "C" fn uninstall() {
    change(|heap| heap.installed = false);
}

extern "C" fn trim() -> usize {
    with(|heap| heap.trim())
}

extern "C" fn usage() -> Usage {
    with(|heap| Usage {
        installed: heap.installed,
        live_bytes: heap.live_bytes,
        live_count: heap.blocks.len(),
        peak_bytes: heap.peak_bytes,
        cached_bytes: heap.cached_bytes(),
        limits: heap.tightest(),
    })
}

extern "C" fn reset_peak() {
    with(|heap| heap.peak_bytes = heap.live_bytes);
}

extern "C" fn is_live(address: usize, serial: u64) -> bool {
    with(|heap| heap.blocks.get(&address).is_some_and(|block| block.serial == serial))
}

extern "C" fn new_id() -> Id {
    static NEXT: AtomicU64 = AtomicU64::new(LASTING + 1);
    NEXT.fetch_add(1, Relaxed)
}

extern "C" fn set_limits(id: Id, limits: Limits) {
    change(|heap| {
        heap.limits.retain(|entry| entry.0 != id);
        if limits != Limits::NONE {
            heap.add_limits(id, limits);
        }
    });
}

unsafe extern "C" fn open(id: Id, locator: Locator) {
    // SAFETY: the caller's promise, and `close` drops the ledger.
    change(|heap| heap.ledgers.push((id, unsafe { Ledger::new(locator) })));
}

unsafe extern "C" fn read(id: Id, state: *mut c_void, reader: Reader) {
    with(|heap| {
        if let Some((_, ledger)) = heap.ledgers.iter_mut().find(|entry| entry.0 == id) {
            // SAFETY: the caller gave the two together.
            ledger.read(|row| unsafe { reader(state, row) });
        }
    });
}

extern "C" fn close(id: Id) {
    change(|heap| heap.ledgers.retain(|entry| entry.0 != id));
}
