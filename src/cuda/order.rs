//! Putting a deleter in front of some bytes that makes their release wait for streams.
//!
//! torch has one place for each hook, so one copy of the crate does this for the whole process.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::poll::{self, Job};
use super::ranges::{Key, Ranges, Streams};
use super::{Stream, capture, pending};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::stream::stream_current;
use crate::ffi::stream_hooks as ffi;
use crate::runtime::{dispatcher, shutdown, table};
use crate::{DataPtr, Device, Result};
use rtorchptr_types::unpoisoned;

pub(crate) const fn calls() -> table::Streams {
    let budget = pending::new_budget();
    table::Streams { prepare, order, order_copy, record, is_capturing_here, retire, budget }
}

fn streams() -> &'static table::Streams {
    &table::get().streams
}

/// A device that has been started, and whose hooks are in place.
#[derive(Clone, Copy)]
pub(super) struct Ready {
    pub(super) device: Device,
}

impl Ready {
    pub(super) fn new(device: Device) -> Result<Self> {
        let device = device.start()?;
        match (streams().prepare)(device) {
            0 => Ok(Self { device }),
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
        unsafe { bytes.map_ffi(|raw| (streams().order)(raw, nbytes, stream.as_ref())) }
    }

    /// Notes that `stream` uses `address`. Returns whether any of our memory is there.
    pub(super) fn record(self, address: usize, stream: Stream) -> bool {
        (streams().record)(address, stream)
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
    if !raw.owns() || !raw.has_deleter(streams().retire) {
        return raw;
    }
    // SAFETY: that deleter is paired only with an `Ordered`, which starts with its bytes. The caller
    // owns it.
    unsafe { &mut *raw.context.cast() }
}

const IN_CHILD: c_int = -1;

/// A child cannot use its parent's CUDA. It leaks, and touches no lock here, so none needs repair.
static FORKED: AtomicBool = AtomicBool::new(false);
static RANGES: Mutex<Ranges> = Mutex::new(Ranges::new());
static JOBS: OnceLock<Sender<Job>> = OnceLock::new();

fn usable() -> bool {
    !FORKED.load(Relaxed)
}

/// Whether any device has been prepared, and this is not a forked child.
fn is_active() -> bool {
    JOBS.get().is_some() && usable()
}

/// Whether owners are held back until this very thread ends its capture of a graph.
extern "C" fn is_capturing_here() -> bool {
    is_active() && capture::is_on_this_thread()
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
    if JOBS.get().is_none() {
        JOBS.set(poll::spawn()?).ok();
        // SAFETY: this runs once. Being registered after CUDA's, our exit handler runs before it.
        dispatcher::locked(|| unsafe {
            libc::atexit(at_exit);
            ffi::hook_record_stream(|address, stream| record(address, stream))
        })
        .map_err(io::Error::other)?;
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
    // SAFETY: `order_after` asks what this function does of its caller.
    unsafe { order_after(bytes, nbytes, on.into_iter().map(|&it| it.into()).collect()) }
}

/// The copy of read-only memory takes its place, so the same streams use it.
///
/// # Safety
/// The caller gives up what `copy` owns.
unsafe extern "C" fn order_copy(copy: RawDataPtr, nbytes: usize, source: usize) -> RawDataPtr {
    if !is_active() {
        return copy;
    }
    let current = stream_current(copy.device).ok().map(Into::into);
    let streams = ranges().streams_at(source, current);
    // SAFETY: a device has been prepared, as just checked, and the caller has given `copy` up.
    unsafe { order_after(copy, nbytes, streams) }
}

extern "C" fn record(address: usize, stream: Stream) -> bool {
    usable() && ranges().record(address, stream.into())
}

/// # Safety
/// As for [`order`].
unsafe fn order_after(bytes: RawDataPtr, nbytes: usize, streams: Streams) -> RawDataPtr {
    let retire = self::streams().retire;
    if bytes.owns() && bytes.has_deleter(retire) {
        // SAFETY: that deleter is paired with nothing else, and the caller owned it.
        ranges().extend(unsafe { (*bytes.context.cast::<Ordered>()).key }, streams);
        return bytes;
    }
    let start = bytes.data.addr();
    let key = ranges().insert(start..start + nbytes, streams);
    let context = Box::into_raw(Box::new(Ordered { bytes, nbytes, key })).cast();
    RawDataPtr { context, deleter: Some(retire), ..bytes }
}

/// # Safety
/// `context` came from [`order_after`], and is not used again.
unsafe extern "C" fn retire(context: *mut c_void) {
    // SAFETY: `order_after` made this box, and a deleter is called once.
    let Ordered { bytes, nbytes, key } = *unsafe { Box::from_raw(context.cast()) };
    let Some(jobs) = JOBS.get().filter(|_| usable() && !shutdown::has_begun()) else { return };
    let streams = ranges().remove(key);
    // SAFETY: the context owned the bytes.
    let job = || unsafe { Job::new(bytes, nbytes, streams) };
    // The thread never hangs up, so sending cannot fail.
    shutdown::postpone(|| job().map(|job| jobs.send(job).ok()));
}
