//! Finding a pinned buffer that is used while a `non_blocking` copy may still be using it.
//!
//! This goes by order, and never by timing. A copy is in flight until the host has waited for
//! something that comes after it, which torch's GPU trace tells. The source of a copy to the device is
//! digested at both moments, so a write that is no operator's shows too. The result of a copy from the device changes by
//! itself, so there only operators are seen.

#![expect(unsafe_code)]

mod order;
mod watched;

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;

use self::order::{Clock, Lane, Order};
use self::watched::{Elements, Watched, digest};
pub use self::watched::{Line, Mistake, Race};
use super::trace::{Listener, TraceEvent, TraceKind, listen};
use crate::ffi::copy_observer as ffi;
use crate::ffi::stream::{Stream, stream_current};
use crate::runtime::lock::Protected;
use crate::runtime::{dispatcher, table};
use crate::{Device, Error, Result, TensorImpl};

/// Past this many bytes in flight, the buffers that the program has let go of are let go of here too.
const MAX_KEPT: usize = 64 << 20;
/// Each counts as at least this many, which bounds their number.
const LEAST_KEPT: usize = 64 << 10;

struct State {
    current_line: fn() -> Line,
    order: Order,
    flights: Vec<Watched>,
    /// The end of each pinned buffer and the line that made it, by its start.
    buffers: BTreeMap<usize, (usize, Line)>,
    races: Vec<Race>,
}

static STATE: Protected<Option<State>> = Protected::new(None);

/// `f` runs under the runtime's lock, so it must not drop a storage. There is no state between checks.
fn with_state<R>(f: impl FnOnce(&mut State) -> R) -> Option<R> {
    table::lock().get(&STATE).as_mut().map(f)
}

/// Checks every thread's copies while it lives. There is one at a time.
#[derive(Debug)]
pub struct CopyChecker {
    observer: u64,
    _listener: Listener,
}

impl CopyChecker {
    /// It does not start CUDA.
    pub fn start(current_line: fn() -> Line) -> Result<Self> {
        let _listener = listen(on_trace)?;
        let observer = dispatcher::locked(|| {
            if with_state(|_| ()).is_some() {
                return Err(Error::Invalid("copies are being checked already".into()));
            }
            // SAFETY: the lock keeps calls apart, and only this one gives the functions.
            let observer = unsafe {
                let (event, stream) = (Self::event_has_finished, Self::stream_has_finished);
                ffi::observe_copies(Self::pinned, copying, is_in_flight, Self::uses, event, stream)
            }?;
            let (order, flights, buffers, races) = Default::default();
            *table::lock().get(&STATE) =
                Some(State { current_line, order, flights, buffers, races });
            Ok(observer)
        })?;
        Ok(Self { observer, _listener })
    }

    /// The races since the last call, each pair of lines once. With `is_thorough`, that includes any
    /// change under a copy that is still in flight.
    pub fn take_races(&self, is_thorough: bool) -> Vec<Race> {
        if is_thorough {
            recheck(|_| true);
        }
        with_state(|state| mem::take(&mut state.races)).unwrap_or_default()
    }

    /// The line that is running has made a pinned buffer.
    pub fn pinned(address: usize, nbytes: usize) {
        let Some(line) = current_line() else { return };
        with_state(|state| state.buffers.insert(address, (address + nbytes, line)));
    }

    /// `operator` is about to touch the elements of `tensor`, or only some if it `picks`.
    pub fn uses(tensor: &TensorImpl, operator: &str, writes: bool, picks: bool) {
        let Some(elements) = Elements::of(tensor) else { return };
        let span = elements.span();
        // One that picks may leave the copy's bytes alone, unless those are all that it has.
        let is_certain =
            |it: &Watched| !picks || it.bytes.start <= span.start && span.end <= it.bytes.end;
        let concerns = |it: &Watched| {
            (it.writes && is_certain(it) || writes && it.digest.is_some())
                && it.overlaps(&span)
                && elements.meet(&it.bytes)
        };
        let is_of_concern = with_state(|state| state.flights.iter().any(concerns)) == Some(true);
        let Some(line) = is_of_concern.then(current_line).flatten() else { return };
        let mut races = Vec::new();
        with_state(|state| {
            for flight in state.flights.iter_mut().filter(|flight| concerns(flight)) {
                let culprit = Some((operator.to_owned(), line.clone()));
                if flight.writes {
                    races.push(
                        flight.race(if writes { Mistake::Wrote } else { Mistake::Read }, culprit),
                    );
                } else if is_certain(flight) {
                    flight.digest = None;
                    races.push(flight.race(Mistake::Changed, culprit));
                } else {
                    flight.writer = culprit;
                }
            }
        });
        races.into_iter().for_each(report);
    }

    /// A query has told the program so. Those of our own polling thread tell it nothing.
    pub fn event_has_finished(event: usize) {
        if !(table::get().streams.is_polling_thread)() {
            host_has_waited(|order| order.of_event(event));
        }
    }

    /// A query has told the program so.
    pub fn stream_has_finished(stream: Stream) {
        if let Some((lane, _)) = lane_of(stream) {
            host_has_waited(|order| order.end_of(lane));
        }
    }
}

impl Drop for CopyChecker {
    fn drop(&mut self) {
        ffi::stop_observing_copies(self.observer).ok();
        let _outside_the_lock = table::lock().get(&STATE).take();
    }
}

fn current_line() -> Option<Line> {
    with_state(|state| state.current_line).map(|find| find())
}

fn lane_of(stream: Stream) -> Option<(Lane, usize)> {
    let device = stream.device.index()?;
    Some((Lane::new(stream.canonical().handle().ok()?.addr(), device), device))
}

fn report(race: Race) {
    let is_same = |it: &Race| {
        (it.mistake, &it.copied_at) == (race.mistake, &race.copied_at)
            && it.culprit.as_ref().map(|it| &it.1) == race.culprit.as_ref().map(|it| &it.1)
    };
    if with_state(|state| state.races.iter().any(is_same)) == Some(false) {
        with_state(|state| state.races.push(race));
    }
}

fn is_in_flight(start: usize, end: usize) -> bool {
    with_state(|state| state.flights.iter().any(|it| it.overlaps(&(start..end)))) == Some(true)
}

fn copying(tensor: &TensorImpl, writes: bool, is_left_in_flight: bool, stream: Stream) {
    let Some((elements, (lane, device))) = Elements::of(tensor).zip(lane_of(stream)) else {
        return;
    };
    let (bytes, storage) = (elements.span(), elements.storage);
    // A graph's copies happen when it is replayed, which is not seen.
    let matters =
        (is_left_in_flight || is_in_flight(bytes.start, bytes.end)) && !stream.is_capturing();
    let Some(copied_at) = matters.then(current_line).flatten() else { return };
    recheck(|it| it.overlaps(&bytes));
    let is_steady = meet_earlier_copies(&bytes, writes, lane, &copied_at);
    if !is_left_in_flight {
        return;
    }

    let digest = (is_steady && !writes).then(|| digest(&storage, &bytes)).flatten();
    let is_ours = (table::get().streams.record)(bytes.start, stream);
    let spent = with_state(|State { order, flights, buffers, .. }| {
        let before = order.end_of(lane);
        let is_full =
            flights.iter().map(|it| it.bytes.len().max(LEAST_KEPT)).sum::<usize>() > MAX_KEPT;
        let is_repeated =
            |it: &Watched| it.bytes == bytes && it.writes == writes && before.is_after(it.stamp);
        let spent = Vec::from_iter(
            flights.extract_if(.., |it| is_repeated(it) || is_full && it.is_abandoned()),
        );
        let buffer = buffers.range(..=bytes.start).next_back();
        let made_at = buffer.filter(|(_, (end, _))| bytes.end <= *end).map(|(_, it)| it.1.clone());
        flights.push(Watched {
            stamp: order.queue_copy(lane, device),
            storage: storage.downgrade(),
            kept: (!is_ours || made_at.is_some()).then(|| storage.clone()),
            bytes,
            writes,
            digest,
            copied_at,
            made_at,
            writer: None,
        });
        spent
    });
    spent
        .iter()
        .flatten()
        .filter(|it| it.is_abandoned())
        .filter_map(Watched::change)
        .for_each(report);
}

/// Reports each conflicting copy that a new one on `lane` does not come after. Returns whether there
/// is none that conflicts, so that only a mistake could change the bytes.
fn meet_earlier_copies(bytes: &Range<usize>, writes: bool, lane: Lane, line: &Line) -> bool {
    let (mut races, mut is_steady) = (Vec::new(), true);
    with_state(|State { order, flights, .. }| {
        let before = order.end_of(lane);
        for earlier in flights.iter_mut().filter(|it| (writes || it.writes) && it.overlaps(bytes)) {
            (is_steady, earlier.digest) = (false, None);
            if !before.is_after(earlier.stamp) {
                races.push(
                    earlier.race(Mistake::Copied, Some(("aten::copy_".into(), line.clone()))),
                );
            }
        }
    });
    races.into_iter().for_each(report);
    is_steady
}

/// Reports any change under the chosen copies, which stay in flight.
fn recheck(is_chosen: impl Fn(&Watched) -> bool) {
    let chosen = |state: &mut State| {
        Vec::from_iter(
            state.flights.iter().filter(|it| it.digest.is_some() && is_chosen(it)).cloned(),
        )
    };
    for flight in with_state(chosen).unwrap_or_default() {
        if let Some(race) = flight.change() {
            let forget = |it: &mut Watched| it.digest.take_if(|_| it.stamp == flight.stamp);
            with_state(|state| state.flights.iter_mut().find_map(forget));
            report(race);
        }
    }
}

fn host_has_waited(moment: impl FnOnce(&Order) -> Clock) {
    let landed = with_state(|State { order, flights, .. }| {
        let moment = moment(order);
        Vec::from_iter(flights.extract_if(.., |flight| moment.is_after(flight.stamp)))
    });
    landed.iter().flatten().filter_map(Watched::change).for_each(report);
}

fn on_trace(&TraceEvent { kind, event, stream, .. }: &TraceEvent) {
    use TraceKind::*;
    if matches!(kind, EventCreation | StreamCreation | MemoryAllocation | MemoryDeallocation) {
        return;
    }
    // torch has made a stream's device the current one by now.
    let Some(device) = stream_current(Device::CUDA).ok().and_then(|it| it.device.index()) else {
        return;
    };
    let (event, lane) = (event.unwrap_or(0), Lane::new(stream.unwrap_or(0), device));
    match kind {
        EventRecord => _ = with_state(|state| state.order.record(event, lane)),
        EventWait => _ = with_state(|state| state.order.queue_wait(lane, device, event)),
        EventDeletion => _ = with_state(|state| state.order.forget(event)),
        EventSynchronization => host_has_waited(|order| order.of_event(event)),
        StreamSynchronization => host_has_waited(|order| order.end_of(lane)),
        _ => host_has_waited(|order| order.end_of_device(device)),
    }
}
