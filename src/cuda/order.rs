//! Putting a deleter in front of some bytes that makes their release wait for streams.
//!
//! torch has one place for each hook, so one copy of the crate does this for the whole process.

#![expect(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::flights::Flight;
use super::poll::{self, Job};
use super::ranges::{Key, Ranges, Streams, Users};
use super::{Stream, capture, driver, pending};
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::stream::stream_current;
use crate::ffi::stream_hooks as ffi;
use crate::runtime::{dispatcher, shutdown, table, writes};
use crate::{DataPtr, Device, Result};
use rtorchptr_types::{Access, unpoisoned};

pub(crate) const fn calls() -> table::Streams {
    table::Streams {
        prepare,
        order,
        order_copy,
        record,
        record_current,
        is_capturing_here,
        is_polling_thread: poll::is_this_thread,
        bind_context: driver::bind_context,
        flights: AtomicUsize::new(0),
        await_copies,
        retire,
        budget: pending::new_budget(),
    }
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

static FORKED: AtomicBool = AtomicBool::new(false);
static RANGES: Mutex<Ranges> = Mutex::new(Ranges::new());
static JOBS: OnceLock<Sender<Job>> = OnceLock::new();

/// A child cannot use its parent's CUDA. It leaks, and touches no lock here, so none needs repair.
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

/// Returns 0 or an `errno`.
extern "C" fn prepare(device: Device) -> c_int {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    static HOOKED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
    extern "C" fn in_child() {
        FORKED.store(true, Relaxed);
    }
    if !usable() {
        return libc::ENOTSUP;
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
        writes::hook_copies(note_copy).map_err(io::Error::other)?;
    }
    // We may be too late to be told of a capture.
    stream_current(device).map(capture::notice).map_err(io::Error::other)?;
    let starting = |stream| _ = usable().then(|| capture::starting(stream));
    let ended = || _ = usable().then(capture::ended);
    // SAFETY: this runs once for the kind, and after the other hook.
    unsafe { ffi::hook_allocators(device, starting, ended) }.map_err(io::Error::other)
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

/// The stream on which device memory is let go has plainly been using it. Autograd lets go of what it
/// has saved on the forward's stream.
extern "C" fn record_current(address: usize, device: Device) {
    if is_active()
        && !shutdown::has_begun()
        && let Ok(current) = stream_current(device)
    {
        record(address, current);
    }
}

fn note_copy(address: usize, nbytes: usize, writes: bool, stream: Stream) {
    // A graph's copies happen when it is replayed.
    if !record(address, stream) || stream.is_capturing() {
        return;
    }
    let (bytes, mut spent) = (address..address + nbytes, Vec::new());
    if let Some(Ok(flight)) = shutdown::postpone(|| Flight::new(bytes.clone(), writes, stream)) {
        ranges().for_each_within(&bytes, |it| flight.clone().join(&mut it.flights, &mut spent));
    }
}

extern "C" fn await_copies(start: usize, end: usize, access: Access) {
    if !usable() || start == end {
        return;
    }
    let (bytes, mut awaited) = (start..end, Vec::new());
    ranges().for_each_within(&bytes, |users| {
        let conflicts = users.flights.iter().filter(|it| it.conflicts(&bytes, access));
        awaited.extend(conflicts.map(|it| it.landing.clone()));
    });
    if awaited.is_empty() {
        return;
    }
    awaited.iter().for_each(|landing| landing.wait());
    // `awaited` outlives the lock, so no event is dropped under that.
    let is_over = |flight: &Flight| awaited.iter().any(|it| Arc::ptr_eq(it, &flight.landing));
    ranges().for_each_within(&bytes, |users| users.flights.retain(|it| !is_over(it)));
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
    if bytes.device.is_cuda() {
        record_current(bytes.data.addr(), bytes.device);
    }
    let Users { streams, flights } = ranges().remove(key);
    // SAFETY: the context owned the bytes.
    let job = || unsafe { Job::new(bytes, nbytes, streams) };
    // The thread never hangs up, so sending cannot fail.
    shutdown::postpone(|| (drop(flights), job().map(|job| jobs.send(job).ok())));
}
