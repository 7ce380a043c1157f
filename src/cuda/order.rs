//! Putting a deleter in front of some bytes that makes their release wait for streams.
//!
//! torch has one place for each hook, so one copy of the crate does this for the whole process.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::poll::{self, Job};
use super::ranges::{Key, Ranges, Streams};
use super::{Stream, capture};
use crate::ffi::data_ptr::{Deleter, RawDataPtr};
use crate::ffi::stream::stream_current;
use crate::ffi::stream_hooks as ffi;
use crate::ptr::cow;
use crate::runtime::shared::Singleton;
use crate::runtime::{flush, shutdown};
use crate::{DataPtr, Device, Result};
use rtorchptr_types::unpoisoned;

#[repr(C)]
struct StreamTable {
    prepare: extern "C" fn(Device) -> c_int,
    order: unsafe extern "C" fn(RawDataPtr, usize, Option<&Stream>) -> RawDataPtr,
    record: extern "C" fn(usize, Stream) -> bool,
}

/// A device that has been started, and whose hooks are in place.
#[derive(Clone, Copy)]
pub(super) struct Ready {
    pub(super) device: Device,
    table: &'static StreamTable,
}

impl Ready {
    pub(super) fn new(device: Device) -> Result<Self> {
        let device = device.start()?;
        // SAFETY: this is the only user of that singleton.
        let table = unsafe { Singleton::Streams.get(&StreamTable { prepare, order, record }) };
        match (table.prepare)(device) {
            0 => Ok(Self { device, table }),
            IN_CHILD => Err(device.unavailable(
                "this process was forked after its parent used it. Start it by spawn instead",
            )),
            code => Err(device.unavailable(io::Error::from_raw_os_error(code))),
        }
    }

    /// `bytes`, to be released after the work on `stream` and on any that is recorded later.
    pub(super) fn order(self, bytes: DataPtr, stream: Option<Stream>) -> DataPtr {
        let nbytes = bytes.nbytes();
        // SAFETY: the result releases what it was given, once, and may do so on any thread.
        unsafe { bytes.map_ffi(|raw| (self.table.order)(raw, nbytes, stream.as_ref())) }
    }

    /// Notes that `stream` uses `address`. Returns whether any of our memory is there.
    pub(super) fn record(self, address: usize, stream: Stream) -> bool {
        (self.table.record)(address, stream)
    }
}

/// The context of bytes whose release waits for streams.
#[repr(C)]
struct Ordered {
    /// First, since every copy of the crate looks for it there.
    bytes: RawDataPtr,
    nbytes: usize,
    key: Key,
}

/// What is released once the streams have finished: `raw` itself, unless it waits for them.
///
/// # Safety
/// The caller owns `raw`.
pub(super) unsafe fn behind_streams(raw: &mut RawDataPtr) -> &mut RawDataPtr {
    // SAFETY: only this file uses that singleton, and pairs its deleter only with an `Ordered`.
    unsafe {
        match Singleton::OrderedDeleter.peek::<Deleter>() {
            Some(&retire) if raw.owns() && raw.has_deleter(retire) => &mut *raw.context.cast(),
            _ => raw,
        }
    }
}

const IN_CHILD: c_int = -1;

/// A child cannot use its parent's CUDA. It leaks, and touches no lock here, so none needs repair.
static FORKED: AtomicBool = AtomicBool::new(false);
static RANGES: Mutex<Ranges> = Mutex::new(Ranges::new());
static JOBS: OnceLock<Sender<Job>> = OnceLock::new();

fn usable() -> bool {
    !FORKED.load(Relaxed)
}

fn ranges() -> MutexGuard<'static, Ranges> {
    unpoisoned(RANGES.lock())
}

/// Returns 0, [`IN_CHILD`] or an `errno`.
extern "C" fn prepare(device: Device) -> c_int {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    static HOOKED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    if !usable() {
        return IN_CHILD;
    }
    if !WATCHING.load(Relaxed) {
        // SAFETY: the handler is sound to call at any fork, and more than once.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        WATCHING.store(true, Relaxed);
    }
    let mut hooked = unpoisoned(HOOKED.lock());
    if !hooked.contains(&device.kind()) {
        if let Err(error) = hook(device) {
            return error.raw_os_error().unwrap_or(libc::ENOTSUP);
        }
        hooked.push(device.kind());
    }
    0
}

/// Called once for each kind of device, by one thread at a time.
fn hook(device: Device) -> io::Result<()> {
    extern "C" fn at_exit() {
        usable().then(capture::exit);
    }
    extern "C" fn flush_would_hang() -> bool {
        usable() && capture::is_on_this_thread()
    }
    if JOBS.get().is_none() {
        JOBS.set(poll::spawn()?).ok();
        flush::refuse_flush_when(&(flush_would_hang as _));
        cow::pass_device_copies_through(&(order_copy as _));
        // SAFETY: this runs once, and only this file uses that singleton. Being registered after
        // CUDA's, our exit handler runs before it.
        unsafe {
            Singleton::OrderedDeleter.get(&RETIRE);
            libc::atexit(at_exit);
            ffi::hook_record_stream(|address, stream| record(address, stream))
                .map_err(io::Error::other)?;
        }
    }
    if device.is_cuda() {
        poll::FIRST_DEVICE.set(device).ok();
    }
    // We may be too late to be told of a capture.
    stream_current(device).map(capture::notice).map_err(io::Error::other)?;
    let starting = |stream| _ = usable().then(|| capture::starting(stream));
    let ended = || _ = usable().then(capture::ended);
    // SAFETY: this runs once for the kind, and after the other hook.
    unsafe { ffi::hook_host_allocator(device, starting, ended) }.map_err(io::Error::other)
}

/// # Safety
/// [`prepare`] has succeeded, and the caller gives up what `bytes` owns.
unsafe extern "C" fn order(bytes: RawDataPtr, nbytes: usize, on: Option<&Stream>) -> RawDataPtr {
    // SAFETY: the caller's promise.
    unsafe { order_after(bytes, nbytes, on.into_iter().map(|&it| it.into()).collect()) }
}

/// The copy of read-only memory takes its place, so the same streams use it.
///
/// # Safety
/// As for [`order`].
unsafe extern "C" fn order_copy(copy: RawDataPtr, nbytes: usize, source: usize) -> RawDataPtr {
    if !usable() {
        return copy;
    }
    let current = stream_current(copy.device).ok().map(Into::into);
    let streams = ranges().streams_at(source, current);
    // SAFETY: the caller's promise.
    unsafe { order_after(copy, nbytes, streams) }
}

extern "C" fn record(address: usize, stream: Stream) -> bool {
    usable() && ranges().record(address, stream.into())
}

/// # Safety
/// As for [`order`].
unsafe fn order_after(bytes: RawDataPtr, nbytes: usize, streams: Streams) -> RawDataPtr {
    if bytes.owns() && bytes.has_deleter(RETIRE) {
        // SAFETY: that deleter is paired with nothing else, and the caller owned it.
        ranges().extend(unsafe { (*bytes.context.cast::<Ordered>()).key }, streams);
        return bytes;
    }
    let start = bytes.data.addr();
    let key = ranges().insert(start..start + nbytes, streams);
    let context = Box::into_raw(Box::new(Ordered { bytes, nbytes, key })).cast();
    RawDataPtr { context, deleter: Some(RETIRE), ..bytes }
}

/// In a static, so that it has one address to be known by.
static RETIRE: Deleter = retire;

/// # Safety
/// `context` came from [`order_after`], and is not used again.
unsafe extern "C" fn retire(context: *mut c_void) {
    // SAFETY: the caller's promise.
    let Ordered { bytes, nbytes, key } = *unsafe { Box::from_raw(context.cast()) };
    let Some(jobs) = JOBS.get().filter(|_| usable() && !shutdown::has_begun()) else { return };
    let streams = ranges().remove(key);
    // SAFETY: the context owned the bytes.
    let job = || unsafe { Job::new(bytes, nbytes, streams) };
    // The thread never hangs up, so sending cannot fail.
    shutdown::postpone(|| job().map(|job| jobs.send(job).ok()));
}
