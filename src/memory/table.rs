//! The way to the one heap of the process, however many extensions link this crate.
//!
//! The first copy that needs the allocator leaves its table with the forwarder, where the others
//! find it, with or without Python.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::host::{self, change, with};
use super::interface::{Id, LASTING, Limits, Locator, Reader, Table, Usage};
use super::recording::Recording;
use crate::ffi::memory::forwarder_table;
use crate::{Error, Result};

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
    // SAFETY: a forwarder is only ever given a `&'static Table`.
    unsafe { forwarder_table().cast::<Table>().as_ref() }
}

/// The table, without touching torch's allocator.
pub(super) fn get() -> &'static Table {
    published().unwrap_or(&OWN)
}

/// The table, with the forwarder in place.
pub(super) fn engaged() -> Result<&'static Table> {
    if let Some(table) = published() {
        return Ok(table);
    }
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
        live_count: heap.live.len(),
        peak_bytes: heap.peak_bytes,
        cached_bytes: heap.cached_bytes(),
        limits: heap.tightest(),
    })
}

extern "C" fn reset_peak() {
    with(|heap| heap.peak_bytes = heap.live_bytes);
}

extern "C" fn is_live(address: usize, serial: u64) -> bool {
    with(|heap| {
        let block = heap.live.get(&address).or_else(|| heap.guests.get(address));
        block.is_some_and(|block| block.serial == serial)
    })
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
    // SAFETY: the caller's promise, and `close` drops the recording.
    change(|heap| heap.recordings.push((id, unsafe { Recording::new(locator) })));
}

unsafe extern "C" fn read(id: Id, state: *mut c_void, reader: Reader) {
    with(|heap| {
        if let Some((_, recording)) = heap.recordings.iter_mut().find(|entry| entry.0 == id) {
            // SAFETY: the caller gave the two together.
            recording.read(|row| unsafe { reader(state, row) });
        }
    });
}

extern "C" fn close(id: Id) {
    change(|heap| heap.recordings.retain(|entry| entry.0 != id));
}
