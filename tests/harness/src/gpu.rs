//! The test device's streams and events. Work is only queued, until a test completes it by hand.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use pyo3::prelude::*;

/// A stream, and how much work had been queued on it.
type Mark = (usize, usize);

enum Work {
    Kernel,
    Copy { to: usize, from: usize, nbytes: usize },
    Wait(Mark),
}

#[derive(Default)]
struct Stream {
    queued: VecDeque<Work>,
    done: usize,
}

pub struct Gpu {
    streams: BTreeMap<usize, Stream>,
    events: Vec<Mark>,
    queries: usize,
    pub capturing: BTreeSet<usize>,
    pub failed: bool,
    pub pinned: Vec<Range<usize>>,
    /// With the index of their device.
    pub allocations: Vec<(Range<usize>, c_int)>,
    pub log: Vec<(String, usize)>,
}

static GPU: Mutex<Gpu> = Mutex::new(Gpu {
    streams: BTreeMap::new(),
    events: Vec::new(),
    queries: 0,
    capturing: BTreeSet::new(),
    failed: false,
    pinned: Vec::new(),
    allocations: Vec::new(),
    log: Vec::new(),
});
static QUERIED: Condvar = Condvar::new();

thread_local! {
    /// As CUDA numbers it: 0 is global, and 2 is relaxed.
    pub static CAPTURE_MODE: Cell<c_int> = const { Cell::new(0) };
}

pub fn gpu() -> MutexGuard<'static, Gpu> {
    GPU.lock().unwrap()
}

impl Gpu {
    fn stream(&mut self, handle: usize) -> &mut Stream {
        self.streams.entry(handle).or_default()
    }

    fn mark(&mut self, handle: usize) -> Mark {
        let stream = self.stream(handle);
        (handle, stream.done + stream.queued.len())
    }

    fn run_to(&mut self, (handle, end): Mark) {
        while self.stream(handle).done < end {
            match self.stream(handle).queued.pop_front().unwrap() {
                Work::Kernel => {}
                // SAFETY: none, if the code under test has freed them. That is what is being tested.
                Work::Copy { to, from, nbytes } => unsafe {
                    std::ptr::copy(from as *const u8, to as *mut u8, nbytes);
                },
                Work::Wait(mark) => self.run_to(mark),
            }
            self.stream(handle).done += 1;
        }
    }

    /// Notes a call that CUDA would answer by invalidating a capture.
    pub fn breaks_capture_if(&mut self, forbidden: bool, call: &str) {
        if forbidden && !self.capturing.is_empty() {
            self.log.push((format!("capture broken by {call}"), 0));
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_event_new() -> usize {
    let mut gpu = gpu();
    gpu.events.push((0, 0));
    gpu.events.len()
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_event_record(event: usize, stream: usize) -> bool {
    let mut gpu = gpu();
    let captured = gpu.capturing.contains(&stream);
    gpu.breaks_capture_if(captured, "a record");
    gpu.events[event - 1] = gpu.mark(stream);
    !gpu.failed
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_event_block(event: usize, stream: usize) {
    let mut gpu = gpu();
    let mark = gpu.events[event - 1];
    gpu.stream(stream).queued.push_back(Work::Wait(mark));
}

#[unsafe(no_mangle)]
extern "C" fn gpu_event_query(event: usize) -> c_int {
    let mut gpu = gpu();
    gpu.breaks_capture_if(CAPTURE_MODE.get() != 2, "a query");
    gpu.queries += 1;
    QUERIED.notify_all();
    let (stream, end) = gpu.events[event - 1];
    if gpu.failed { -1 } else { (gpu.stream(stream).done >= end).into() }
}

#[unsafe(no_mangle)]
extern "C" fn gpu_synchronize(stream: usize) {
    let mut gpu = gpu();
    let mark = gpu.mark(stream);
    gpu.run_to(mark);
}

#[unsafe(no_mangle)]
extern "C" fn gpu_copy_later(stream: usize, to: usize, from: usize, nbytes: usize) {
    gpu().stream(stream).queued.push_back(Work::Copy { to, from, nbytes });
}

#[unsafe(no_mangle)]
extern "C" fn gpu_set_capturing(stream: usize, capturing: bool) {
    let streams = &mut gpu().capturing;
    _ = if capturing { streams.insert(stream) } else { streams.remove(&stream) };
}

#[unsafe(no_mangle)]
extern "C" fn gpu_is_pinned(address: usize) -> bool {
    gpu().pinned.iter().any(|range| range.contains(&address))
}

/// # Safety
/// `what` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_log(what: *const c_char, stream: usize) {
    // SAFETY: the caller's promise.
    gpu().log.push((unsafe { CStr::from_ptr(what) }.to_string_lossy().into(), stream));
}

/// The controls. A stream is named by its handle.
#[pyclass(name = "gpu")]
#[derive(Debug)]
pub struct Controls;

#[pymethods]
impl Controls {
    #[staticmethod]
    fn launch(stream: usize) {
        gpu().stream(stream).queued.push_back(Work::Kernel);
    }

    /// Runs the oldest `count` pieces of work, or all.
    #[staticmethod]
    #[pyo3(signature = (stream, count=None))]
    fn complete(stream: usize, count: Option<usize>) {
        let mut gpu = gpu();
        let end = count.map(|count| gpu.stream(stream).done + count).unwrap_or(gpu.mark(stream).1);
        gpu.run_to((stream, end));
    }

    #[staticmethod]
    fn queued(stream: usize) -> usize {
        gpu().stream(stream).queued.len()
    }

    /// Waits for `count` more queries of events. Returns false if they do not come.
    #[staticmethod]
    fn wait_for_queries(py: Python<'_>, count: usize) -> bool {
        py.detach(|| {
            let (gpu, patience) = (gpu(), Duration::from_secs(20));
            let target = gpu.queries + count;
            !QUERIED
                .wait_timeout_while(gpu, patience, |gpu| gpu.queries < target)
                .unwrap()
                .1
                .timed_out()
        })
    }

    /// Starts or ends a capture that torch knows nothing of.
    #[staticmethod]
    fn set_capturing(stream: usize, capturing: bool) {
        gpu_set_capturing(stream, capturing);
    }

    #[staticmethod]
    fn set_failed(failed: bool) {
        gpu().failed = failed;
    }

    /// What a destructor that calls `cudaFree` would do.
    #[staticmethod]
    fn free() {
        gpu().breaks_capture_if(true, "a free");
    }

    /// Calls host memory that of a device, or with no index pinned.
    #[staticmethod]
    fn declare(address: usize, nbytes: usize, index: Option<c_int>) {
        match index {
            Some(index) => gpu().allocations.insert(0, (address..address + nbytes, index)),
            None => gpu().pinned.push(address..address + nbytes),
        }
    }

    #[staticmethod]
    fn pinned_sizes() -> Vec<usize> {
        gpu().pinned.iter().map(Range::len).collect()
    }

    #[staticmethod]
    fn take_log() -> Vec<(String, usize)> {
        std::mem::take(&mut gpu().log)
    }
}
