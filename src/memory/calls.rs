//! The functions by which every copy of the crate reaches this copy's heap.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::global::{add_external, change, hook, remove_external, with};
use super::recording::Recording;
use crate::ffi::libtorch;
use crate::runtime::table;
use crate::runtime::table::heap::{
    Alarm, Calls, Id, LASTING, Limits, Locator, Reader, Scope, Usage,
};
use crate::{Error, Result};

pub(crate) const fn calls() -> Calls {
    Calls {
        wants_external: AtomicBool::new(false),
        add_external,
        remove_external,
        hook,
        install,
        uninstall,
        trim,
        usage,
        reset_peak,
        is_live,
        block_size,
        new_id,
        set_limits,
        open,
        set_alarm,
        total,
        skip,
        read,
        close,
    }
}

/// The heap of the process, which torch may not be calling.
pub(super) fn get() -> &'static Calls {
    &table::get().heap
}

/// The heap of the process, once torch is calling it.
pub(super) fn hooked() -> Result<&'static Calls> {
    libtorch::require();
    let replaced = "torch's CPU allocator has been replaced already, by another library";
    (get().hook)().then(get).ok_or_else(|| Error::Unsupported(replaced.into()))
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
        let block = heap.live.get(&address).or_else(|| heap.externals.get(address));
        block.is_some_and(|block| block.serial == serial)
    })
}

extern "C" fn block_size(address: usize) -> usize {
    with(|heap| heap.live.get(&address).map_or(0, |block| block.nbytes))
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

/// # Safety
/// `locator` may be called until `close` is.
unsafe extern "C" fn open(id: Id, locator: Locator, scope: Scope) {
    // SAFETY: `close` drops the recording, and until then the caller keeps the locator usable.
    change(|heap| heap.recordings.push((id, unsafe { Recording::new(locator, scope) })));
}

fn with_recording<R>(id: Id, f: impl FnOnce(&mut Recording) -> R) -> Option<R> {
    with(|heap| heap.recordings.iter_mut().find(|entry| entry.0 == id).map(|entry| f(&mut entry.1)))
}

extern "C" fn set_alarm(id: Id, level: usize, ring: Alarm) {
    with_recording(id, |recording| recording.alarm = Some((level, ring)));
}

extern "C" fn total(id: Id, is_for_host: bool) -> usize {
    with_recording(id, |recording| recording.totals()[usize::from(is_for_host)]).unwrap_or(0)
}

extern "C" fn skip(id: Id, nanoseconds: u64) {
    with_recording(id, |recording| recording.skip(Duration::from_nanos(nanoseconds)));
}

/// # Safety
/// `reader` may be called with `state`.
unsafe extern "C" fn read(id: Id, state: *mut c_void, reader: Reader) {
    // SAFETY: the caller gave the two together, and neither is kept past this call.
    with_recording(id, |recording| recording.read(|row| unsafe { reader(state, row) }));
}

extern "C" fn close(id: Id) {
    change(|heap| heap.recordings.retain(|entry| entry.0 != id));
}
