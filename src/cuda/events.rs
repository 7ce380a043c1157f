//! Events that are used again, since making one costs more than recording it.

use std::sync::Mutex;

use cxx::UniquePtr;
use rtorchptr_types::unpoisoned;

use crate::ffi::stream::{self as ffi, Event};
use crate::{Device, Result};

pub(super) const MAX_IDLE_EVENTS: usize = 4096;
static IDLE_EVENTS: Mutex<Vec<(Device, UniquePtr<Event>)>> = Mutex::new(Vec::new());

pub(super) fn take_event(device: Device) -> Result<UniquePtr<Event>> {
    let mut idle = unpoisoned(IDLE_EVENTS.lock());
    let place = idle.iter().rposition(|(own, _)| *own == device);
    place.map_or_else(|| Ok(ffi::event_new(device)?), |place| Ok(idle.swap_remove(place).1))
}

pub(super) fn give_event(device: Device, event: UniquePtr<Event>) {
    // A surplus event outlives the lock, as it must: destroying one may take the GIL.
    let mut idle = unpoisoned(IDLE_EVENTS.lock());
    if idle.len() < MAX_IDLE_EVENTS {
        idle.push((device, event));
    }
}
