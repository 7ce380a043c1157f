//! Finding a pinned buffer that is used while a `non_blocking` copy may still be using it.
//!
//! This goes by order, and never by timing. A copy is in flight until the host has waited for
//! something that comes after it, which torch's GPU trace tells. The source of a copy to the device is
//! digested at both moments, so any write shows. The result of a copy from the device changes by
//! itself, so there only operators are seen.

#![expect(unsafe_code)]

mod order;
mod watched;

use std::collections::BTreeMap;
use std::mem;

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
const MAX_KEPT: usize = 256 << 20;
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
        let concerns = |flight: &Watched| match flight.writes {
            true if picks => flight.bytes.start <= span.start && span.end <= flight.bytes.end,
            true => elements.meet(&flight.bytes),
            false => writes && flight.writer.is_none() && elements.meet(&flight.bytes),
        };
        let is_of_concern = with_state(|state| state.flights.iter().any(concerns)) == Some(true);
        let Some(line) = is_of_concern.then(current_line).flatten() else { return };
        let mistake = if writes { Mistake::Wrote } else { Mistake::Read };
        let mut races = Vec::new();
        with_state(|state| {
            for flight in state.flights.iter_mut().filter(|flight| concerns(flight)) {
                let culprit = Some((operator.to_owned(), line.clone()));
                match flight.writes {
                    true => races.push(flight.race(mistake, culprit)),
                    false => flight.writer = culprit,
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
    let overlaps = |flight: &Watched| flight.bytes.start < end && start < flight.bytes.end;
    with_state(|state| state.flights.iter().any(overlaps)) == Some(true)
}

fn copying(tensor: &TensorImpl, writes: bool, stream: Stream) {
    let Some((elements, (lane, device))) = Elements::of(tensor).zip(lane_of(stream)) else {
        return;
    };
    // A graph's copies happen when it is replayed, which is not seen.
    let Some(copied_at) = (!stream.is_capturing()).then(current_line).flatten() else { return };
    let (bytes, storage) = (elements.span(), elements.storage);
    let overlaps = |it: &Watched| it.bytes.start < bytes.end && bytes.start < it.bytes.end;
    recheck(overlaps);
    let mut digest = (!writes).then(|| digest(&storage, &bytes)).flatten();

    let (mut races, mut spent) = (Vec::new(), Vec::new());
    with_state(|State { order, flights, buffers, .. }| {
        let before = order.end_of(lane);
        for other in flights.iter_mut().filter(|it| overlaps(it) && (writes || it.writes)) {
            (digest, other.digest) = (None, None);
            if !before.is_after(other.stamp) {
                let culprit = "aten::copy_".to_owned();
                races.push(other.race(Mistake::Copied, Some((culprit, copied_at.clone()))));
            }
        }
        let is_repeated = |it: &mut Watched| {
            it.bytes == bytes && it.writes == writes && before.is_after(it.stamp)
        };
        spent.extend(flights.extract_if(.., is_repeated));
        let buffer = buffers.range(..=bytes.start).next_back();
        let made_at = buffer.filter(|(_, (end, _))| bytes.end <= *end).map(|(_, it)| it.1.clone());
        let (stamp, storage, bytes) =
            (order.queue_copy(lane, device), storage.clone(), bytes.clone());
        flights.push(Watched {
            stamp,
            storage,
            bytes,
            writes,
            digest,
            copied_at,
            made_at,
            writer: None,
        });
        if flights.iter().map(|it| it.bytes.len().max(LEAST_KEPT)).sum::<usize>() > MAX_KEPT {
            spent.extend(flights.extract_if(.., |it| it.is_abandoned()));
        }
    });
    races
        .into_iter()
        .chain(spent.iter().filter(|it| it.is_abandoned()).filter_map(Watched::change))
        .for_each(report);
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
