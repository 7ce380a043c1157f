//! Which lines allocated what.

#![expect(unsafe_code)]

use std::cell::Cell;
use std::cmp::Reverse;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::calls;
use super::report::{Allocation, Line, LineTotal, Report, Sample};
use crate::Result;
use crate::runtime::table::heap::{Alarm, Id, Locator, Place, Row, Scope};

/// A way to know where the calling thread is.
pub trait Locate: Send + 'static {
    /// Called inside the allocator, on any thread. It must not wait, panic or use a tensor.
    fn locate(&mut self) -> Place<'_>;
}

/// Records the CPU allocations of every thread until it is dropped. See [`track`].
///
/// # Invariants
/// It owns `locator`, a box that only the heap uses until the recording `id` is closed.
#[must_use = "tracking stops when this is dropped"]
pub struct Tracker {
    id: Id,
    locator: NonNull<dyn Locate>,
}

// SAFETY: the locator is `Send`.
unsafe impl Send for Tracker {}
// SAFETY: `&Tracker` never reaches the locator.
unsafe impl Sync for Tracker {}

/// Starts to record allocations. Each is put down to its thread's innermost [`mark`].
///
/// The allocator is in use meanwhile, whether or not it is installed.
///
/// ```
/// use rtorchptr::{AllocatorRef, Device, memory};
///
/// let tracker = memory::track()?;
/// let _mark = memory::mark();
/// let _bytes = AllocatorRef::of(Device::CPU)?.allocate(4096)?;
/// let live = tracker.report().live;
/// assert_eq!((live[0].nbytes, live[0].line.as_ref().unwrap().number), (4096, line!() - 3));
/// # Ok::<(), rtorchptr::Error>(())
/// ```
///
/// # Errors
/// As for [`install`](super::install).
pub fn track() -> Result<Tracker> {
    Tracker::start(Marks, Scope::HEAP)
}

impl Tracker {
    pub(crate) fn start<L: Locate>(locator: L, scope: Scope) -> Result<Self> {
        unsafe extern "C" fn locate<L: Locate>(state: *mut c_void) -> Place<'static> {
            // SAFETY: it is the box below, and the heap's lock makes this the only use of it.
            unsafe { (*state.cast::<L>()).locate() }
        }
        let table = calls::hooked()?;
        let (id, locator) = ((table.new_id)(), NonNull::from(Box::leak(Box::new(locator))));
        // SAFETY: `drop` closes the recording before it frees the box.
        unsafe {
            (table.open)(id, Locator { state: locator.as_ptr().cast(), locate: locate::<L> }, scope)
        };
        Ok(Self { id, locator })
    }

    /// What has been recorded so far.
    pub fn report(&self) -> Report {
        let mut reading = Reading::default();
        self.read(&mut |row| reading.add(row));
        reading.report.live.sort_unstable_by_key(|block| (Reverse(block.nbytes), block.serial));
        reading.report
    }
}

/// What only the Python package needs.
#[doc(hidden)]
impl Tracker {
    /// Gives `take` each row, under the heap's lock. It must not use a tensor.
    pub fn read(&self, mut take: &mut dyn FnMut(Row<'_>)) {
        unsafe extern "C" fn pass(take: *mut c_void, row: Row<'_>) {
            // SAFETY: it is the address of the argument of that name.
            (unsafe { &mut *take.cast::<&mut dyn FnMut(Row<'_>)>() })(row);
        }
        // SAFETY: `pass` is given what it expects, and only during this call.
        unsafe { (calls::get().read)(self.id, (&raw mut take).cast(), pass) };
    }

    /// Has `ring` called once the total passes `level`, inside the allocator.
    pub fn set_alarm(&self, level: usize, ring: Alarm) {
        (calls::get().set_alarm)(self.id, level, ring);
    }

    /// The bytes that are alive, on the host alone or else everywhere.
    pub fn total(&self, is_for_host: bool) -> usize {
        (calls::get().total)(self.id, is_for_host)
    }

    /// Leaves this much of the recent past out of the timeline.
    pub fn skip(&self, pause: Duration) {
        (calls::get().skip)(self.id, pause.as_nanos() as u64);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        (calls::get().close)(self.id);
        // SAFETY: by the invariant we own the box, and the heap has now let go of it.
        drop(unsafe { Box::from_raw(self.locator.as_ptr()) });
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Reading {
    lines: Vec<Option<Line>>,
    report: Report,
}

impl Reading {
    fn add(&mut self, row: Row<'_>) {
        let Self { lines, report } = self;
        match row {
            Row::Site { place, .. } => lines.push(
                (!place.file().is_empty())
                    .then(|| Line { file: Arc::from(place.file()), number: place.line }),
            ),
            Row::Live { site, address, nbytes, serial } => {
                report.live.push(Allocation { line: lines[site].clone(), nbytes, address, serial });
            }
            Row::Peak { nbytes } => report.peak_bytes = nbytes,
            // The host is the only one, and has the same peak.
            Row::DevicePeak { .. } => report.peak.clear(),
            Row::Sample { nanoseconds, nbytes, .. } => {
                let time = Duration::from_nanos(nanoseconds);
                report.timeline.push(Sample { time, nbytes, largest: Vec::new() });
            }
            Row::Total { site, nbytes, count } => {
                let sample = report.timeline.last_mut();
                let totals = sample.map_or(&mut report.peak, |sample| &mut sample.largest);
                totals.push(LineTotal { line: lines[site].clone(), nbytes, count });
            }
        }
    }
}

thread_local! {
    static MARK: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
}

/// See [`mark`].
#[derive(Debug)]
#[must_use = "the mark ends when this is dropped"]
pub struct Mark {
    outer: Option<&'static Location<'static>>,
    this_thread: PhantomData<*const ()>,
}

/// Until the result is dropped, [`track`] puts this thread's allocations down to the calling line.
#[track_caller]
pub fn mark() -> Mark {
    Mark { outer: MARK.replace(Some(Location::caller())), this_thread: PhantomData }
}

impl Drop for Mark {
    fn drop(&mut self) {
        MARK.set(self.outer);
    }
}

struct Marks;

impl Locate for Marks {
    fn locate(&mut self) -> Place<'_> {
        MARK.get().map_or(Place::UNKNOWN, |mark| Place::new(mark.file(), mark.line()))
    }
}
