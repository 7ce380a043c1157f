//! The `non_blocking` copies to and from one of our allocations that nobody has waited for.
//!
//! Each has an event, so that a guard waits for that copy alone and not for what its stream has been
//! given since. A loop can then fill one buffer while the GPU works on another.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cxx::UniquePtr;
use rtorchptr_types::Access;

use super::driver::Driver;
use super::events::{give_event, take_event};
use super::per_thread::Named;
use crate::ffi::stream::{self as ffi, Event, Stream};
use crate::runtime::{gil, table};
use crate::{Device, Result};

/// Past this many, an allocation's oldest copies count as one.
const MAX_FLIGHTS: usize = 64;

/// The end of a copy. Drop it outside any lock, since destroying an event may take the GIL.
pub(super) struct Landing {
    device: Device,
    event: UniquePtr<Event>,
}

impl Landing {
    fn on(stream: Stream) -> Result<Self> {
        let mut event = take_event(stream.device)?;
        ffi::event_record(event.pin_mut(), stream)?;
        table::get().streams.flights.fetch_add(1, Relaxed);
        Ok(Self { device: stream.device, event })
    }

    /// If this fails, so has all work on the device, and the copy touches nothing any more.
    pub(super) fn wait(&self) {
        let wait = || Ok(ffi::event_synchronize(&self.event)?);
        gil::wait_for_device(|| Driver::get()?.on(self.device, wait)).ok();
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        table::get().streams.flights.fetch_sub(1, Relaxed);
        give_event(self.device, mem::replace(&mut self.event, UniquePtr::null()));
    }
}

#[derive(Clone)]
pub(super) struct Flight {
    bytes: Range<usize>,
    writes: bool,
    stream: Named,
    pub(super) landing: Arc<Landing>,
}

impl Flight {
    /// The copy that has just been queued on `stream`.
    pub(super) fn new(bytes: Range<usize>, writes: bool, stream: Stream) -> Result<Self> {
        Ok(Self { bytes, writes, stream: stream.into(), landing: Landing::on(stream)?.into() })
    }

    pub(super) fn conflicts(&self, bytes: &Range<usize>, access: Access) -> bool {
        (self.writes || access == Access::Write)
            && self.bytes.start < bytes.end
            && bytes.start < self.bytes.end
    }

    /// Whether whoever has to wait for `earlier` will have done so by waiting for this.
    fn supersedes(&self, earlier: &Self) -> bool {
        self.stream == earlier.stream
            && (self.writes || !earlier.writes)
            && self.bytes.start <= earlier.bytes.start
            && earlier.bytes.end <= self.bytes.end
    }

    /// Adds itself to `flights`, and moves those that are no longer needed to `spent`.
    pub(super) fn join(self, flights: &mut Vec<Self>, spent: &mut Vec<Self>) {
        let stream = self.stream;
        spent.extend(flights.extract_if(.., |earlier| self.supersedes(earlier)));
        flights.push(self);
        let mut on_stream = (0..flights.len()).filter(|&place| flights[place].stream == stream);
        if flights.len() > MAX_FLIGHTS
            && let (Some(oldest), Some(next)) = (on_stream.next(), on_stream.next())
        {
            let (oldest, next) = (flights.remove(oldest), &mut flights[next - 1]);
            next.bytes.start = next.bytes.start.min(oldest.bytes.start);
            next.bytes.end = next.bytes.end.max(oldest.bytes.end);
            next.writes |= oldest.writes;
            spent.push(oldest);
        }
    }
}
