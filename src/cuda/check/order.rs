//! Which copies each stream and each event comes after, as vector clocks.

use std::collections::BTreeMap;

use crate::cuda::per_thread::this_thread;

/// A stream, as torch's trace tells it apart from the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Legacy { device: usize },
    PerThread { device: usize, thread: u64 },
    Created { handle: usize },
}

impl Lane {
    /// What `handle` means on this thread, while `device` is the current one.
    pub(super) fn new(handle: usize, device: usize) -> Self {
        match handle {
            0 | 1 => Self::Legacy { device },
            2 => Self::PerThread { device, thread: this_thread() },
            _ => Self::Created { handle },
        }
    }

    /// Whether its work comes after all that `other` has been given, with no event between them.
    fn follows(self, other: Self) -> bool {
        match (self, other) {
            (Self::Legacy { device }, Self::PerThread { device: other, .. })
            | (Self::PerThread { device, .. }, Self::Legacy { device: other }) => device == other,
            _ => self == other,
        }
    }
}

/// One copy. Later ones have larger numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp(Lane, u64);

/// For each lane, the number of its last copy that some moment comes after.
#[derive(Clone, Default)]
pub(super) struct Clock(BTreeMap<Lane, u64>);

impl Clock {
    pub(super) fn is_after(&self, Stamp(lane, number): Stamp) -> bool {
        self.0.get(&lane).is_some_and(|&last| number <= last)
    }

    fn join(mut self, other: &Self) -> Self {
        for (&lane, &number) in &other.0 {
            let last = self.0.entry(lane).or_default();
            *last = number.max(*last);
        }
        self
    }
}

#[derive(Default)]
pub(super) struct Order {
    /// The device of each lane, and the end of its work.
    lanes: BTreeMap<Lane, (usize, Clock)>,
    events: BTreeMap<usize, Clock>,
    copies: u64,
}

impl Order {
    pub(super) fn end_of(&self, lane: Lane) -> Clock {
        self.joined(|other, _| lane.follows(other))
    }

    pub(super) fn end_of_device(&self, device: usize) -> Clock {
        self.joined(|_, own| own == device)
    }

    pub(super) fn of_event(&self, event: usize) -> Clock {
        self.events.get(&event).cloned().unwrap_or_default()
    }

    fn joined(&self, counts: impl Fn(Lane, usize) -> bool) -> Clock {
        let counted = self.lanes.iter().filter(|(lane, (device, _))| counts(**lane, *device));
        counted.fold(Clock::default(), |all, (_, (_, clock))| all.join(clock))
    }

    pub(super) fn queue_copy(&mut self, lane: Lane, device: usize) -> Stamp {
        self.copies += 1;
        let mut clock = self.end_of(lane);
        clock.0.insert(lane, self.copies);
        self.lanes.insert(lane, (device, clock));
        Stamp(lane, self.copies)
    }

    pub(super) fn record(&mut self, event: usize, lane: Lane) {
        self.events.insert(event, self.end_of(lane));
    }

    pub(super) fn queue_wait(&mut self, lane: Lane, device: usize, event: usize) {
        self.lanes.insert(lane, (device, self.end_of(lane).join(&self.of_event(event))));
    }

    pub(super) fn forget(&mut self, event: usize) {
        self.events.remove(&event);
    }
}
