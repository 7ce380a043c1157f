//! What the backlog's lock guards.

use std::collections::{BTreeMap, VecDeque};

/// A place in line. A release that another defers shares its number, so a flush waits for both.
pub type Sequence = u64;

/// The jobs that have not finished, and the threads that wait on them.
#[derive(Debug)]
pub struct State<J> {
    /// In order.
    pub(super) waiting: VecDeque<(Sequence, J)>,
    /// How many of each number are running or have been promised, and of all.
    begun: BTreeMap<Sequence, usize>,
    unfinished: usize,
    pub(super) next: Sequence,
    pub(super) worker: Worker,
    pub(super) flushers: usize,
    /// Told how many jobs have not finished, whenever that changes.
    publish_len: fn(usize),
}

#[derive(Debug)]
pub(super) enum Worker {
    Missing,
    Asleep,
    Busy,
}

impl<J> State<J> {
    pub(super) const fn new(publish_len: fn(usize)) -> Self {
        Self {
            waiting: VecDeque::new(),
            begun: BTreeMap::new(),
            unfinished: 0,
            next: 0,
            worker: Worker::Missing,
            flushers: 0,
            publish_len,
        }
    }

    pub(super) fn has_run(&self, before: Sequence) -> bool {
        let first = self.waiting.front().map(|job| &job.0);
        first.into_iter().chain(self.begun.keys().next()).all(|&sequence| sequence >= before)
    }

    pub(super) fn take_sequence(&mut self) -> Sequence {
        self.next += 1;
        self.next - 1
    }

    pub(super) fn insert(&mut self, sequence: Sequence, job: J) {
        let place = self.waiting.partition_point(|job| job.0 <= sequence);
        self.waiting.insert(place, (sequence, job));
        self.publish();
    }

    pub(super) fn begin(&mut self, sequence: Sequence) {
        *self.begun.entry(sequence).or_default() += 1;
        self.unfinished += 1;
        self.publish();
    }

    pub(super) fn finish(&mut self, sequence: Sequence) {
        // A child forked inside a deleter has forgotten it.
        let Some(count) = self.begun.get_mut(&sequence) else { return };
        *count -= 1;
        if *count == 0 {
            self.begun.remove(&sequence);
        }
        self.unfinished -= 1;
        self.publish();
    }

    /// Forgets the threads that a forked child does not have. What they were running is leaked.
    pub fn after_fork(&mut self) {
        self.begun.clear();
        self.unfinished = 0;
        self.worker = Worker::Missing;
        self.flushers = 0;
        self.publish();
    }

    fn publish(&self) {
        (self.publish_len)(self.waiting.len() + self.unfinished);
    }
}
