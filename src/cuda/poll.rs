//! Releases that wait for a device, and the thread that watches them.
//!
//! It polls, because torch's sanitizer would take our synchronising for the user's and miss races.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{io, thread};

use cxx::UniquePtr;
use smallvec::SmallVec;

use super::capture::{self, Lull};
use super::driver::Driver;
use super::events::{MAX_IDLE_EVENTS, give_event, take_event};
use super::pending::{self, Pending};
use super::per_thread::Named;
use super::ranges::Streams;
use crate::ffi::data_ptr::RawDataPtr;
use crate::ffi::stream::{self as ffi, Event};
use crate::runtime::deleter::STACK_SIZE;
use crate::runtime::release::Promised;
use crate::runtime::{gil, shutdown};
use crate::{Device, Error, Result};

/// The pause between polls doubles from the first to the second while nothing finishes.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(2)];

/// The CUDA device that was used first.
pub(super) static FIRST_DEVICE: OnceLock<Device> = OnceLock::new();

/// Some bytes, and the work that must finish before their release. Dropping it leaks them.
pub(super) struct Job {
    bytes: RawDataPtr,
    /// An event is null until it can be recorded.
    waits: SmallVec<[(Named, UniquePtr<Event>); 2]>,
    pending: Pending,
    promise: Promised,
}

// SAFETY: whoever makes a job promises that the bytes may be released on any thread.
unsafe impl Send for Job {}

impl Job {
    /// Marks the end of the work queued so far, unless a capture is in the way. `None` is a leak.
    ///
    /// # Safety
    /// The caller gives up what `bytes` owns, which may be released on any thread.
    pub(super) unsafe fn new(bytes: RawDataPtr, nbytes: usize, streams: Streams) -> Option<Self> {
        if let Some(Ok(current)) = streams.first().map(|used| ffi::stream_current(used.device()))
            && !streams.contains(&current.into())
        {
            capture::notice(current);
        }
        let waits = streams.into_iter().map(|stream| (stream, UniquePtr::null())).collect();
        let mut job =
            Self { bytes, waits, pending: Pending::new(nbytes), promise: Promised::new() };
        Lull::begin().map_or(Ok(()), |lull| job.mark(&lull)).map_err(warn).ok().map(|()| job)
    }

    fn mark(&mut self, _: &Lull) -> Result<()> {
        for (stream, event) in &mut self.waits {
            if event.is_null() && !capture::notice(stream.here()) {
                *event = take_event(stream.device())?;
                ffi::event_record(event.pin_mut(), stream.here())?;
            }
        }
        Ok(())
    }

    /// Forgets the work that has finished. `busy` lists streams that an earlier job is waiting for.
    fn poll(&mut self, lull: &Lull, busy: &mut Vec<Named>) -> Result<()> {
        self.mark(lull)?;
        for place in (0..self.waits.len()).rev() {
            let (stream, event) = &self.waits[place];
            if event.is_null() || busy.contains(stream) {
                continue;
            }
            if ffi::event_query(event)? {
                let (stream, event) = self.waits.swap_remove(place);
                give_event(stream.device(), event);
            } else {
                busy.push(*stream);
            }
        }
        Ok(())
    }
}

#[cold]
fn warn(error: Error) {
    static ONCE: Once = Once::new();
    let error = error.to_string();
    ONCE.call_once(|| {
        eprintln!("rtorchptr: leaking memory that a device may still use, after this: {error}");
    });
}

/// Starts the thread.
pub(super) fn spawn() -> io::Result<Sender<Job>> {
    let (sender, receiver) = mpsc::channel();
    let builder = thread::Builder::new().name("rtorchptr-cuda".into()).stack_size(STACK_SIZE);
    builder.spawn(move || work(&receiver))?;
    Ok(sender)
}

thread_local!(static IS_POLLING: Cell<bool> = const { Cell::new(false) });

pub(super) extern "C" fn is_this_thread() -> bool {
    IS_POLLING.get()
}

fn work(incoming: &Receiver<Job>) {
    IS_POLLING.set(true);
    // This sees to it that exit will begin our shutdown.
    gil::attach(|| ());
    let (mut jobs, mut pause) = (Vec::new(), PAUSES[0]);
    loop {
        if jobs.is_empty() {
            jobs.shrink_to(MAX_IDLE_EVENTS);
            jobs.extend(incoming.recv());
            pause = PAUSES[0];
        }
        jobs.extend(incoming.try_iter());
        let before = jobs.len();
        if shutdown::postpone(|| advance(&mut jobs)).is_none() {
            // Python is exiting. Even destroying an event could call it.
            std::mem::forget(jobs);
            loop {
                thread::park();
            }
        }
        pending::note_round();
        pause = if jobs.len() < before { PAUSES[0] } else { PAUSES[1].min(pause * 2) };
        thread::sleep(pause);
    }
}

/// Without a context, this thread's queries and an owner's destructor would make one on device 0.
fn enter_a_context() {
    if let Some(&device) = FIRST_DEVICE.get() {
        static ONCE: Once = Once::new();
        ONCE.call_once(|| _ = Driver::get().and_then(|driver| driver.enter(device)));
    }
}

fn advance(jobs: &mut Vec<Job>) {
    enter_a_context();
    let Some(lull) = Lull::begin() else { return };
    pending::note_poll();
    let mut busy = Vec::new();
    jobs.retain_mut(|job| job.poll(&lull, &mut busy).map_err(warn).is_ok());
    drop(lull);
    if jobs.iter().any(|job| job.waits.is_empty()) {
        gil::attach(|| release_finished(jobs));
    }
}

/// The caller holds the GIL, if there is a Python.
fn release_finished(jobs: &mut Vec<Job>) {
    let mut finished = jobs.extract_if(.., |job| job.waits.is_empty());
    // A lull for each, so that a capture waits for one destructor at most.
    while let Some(_lull) = Lull::begin()
        && !shutdown::has_begun()
        && let Some(job) = finished.next()
    {
        // First, so that it is not counted after a flush.
        drop(job.pending);
        pending::note_poll();
        // SAFETY: the job owned the bytes, no device uses them, and we hold the GIL and no lock.
        unsafe { job.promise.keep(job.bytes) };
    }
}
