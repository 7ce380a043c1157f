//! What one tracker has seen. Beyond the blocks that are alive its size is bounded.

#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::high_water::{Amount, HighWater, largest};
use crate::runtime::table::heap::{Alarm, HOST, Locator, Memory, Place, Row, Scope};

/// Further sites count as unknown. Only generated code comes near this.
const MAX_SITES: usize = 1 << 16;
/// When the timeline has this many samples, they are merged in pairs.
const MAX_SAMPLES: usize = 1024;
const FIRST_INTERVAL: Duration = Duration::from_micros(250);
/// For each device.
const LINES_IN_A_SAMPLE: usize = 16;

/// An allocation that has not been freed.
#[derive(Clone, Copy)]
pub(super) struct Live {
    pub(super) nbytes: usize,
    /// Tells it from other blocks that have had the same address.
    pub(super) serial: u64,
}

/// One kind of memory from one place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    file: usize,
    line: u32,
    stack: u32,
    memory: Memory,
}

/// The highest moment of an interval.
#[derive(Clone)]
struct Sample {
    nbytes: usize,
    is_quiet: bool,
    largest: Vec<(usize, Amount)>,
}

/// # Invariants
/// `locator` may be called.
pub(super) struct Recording {
    locator: Locator,
    pub(super) scope: Scope,
    /// Called once, when the total passes this.
    pub(super) alarm: Option<(usize, Alarm)>,
    /// Number 0 is the unknown one.
    files: FxHashMap<Box<str>, usize>,
    numbers: FxHashMap<Site, usize>,
    /// Each with the number of its line: the same site, with no stack.
    sites: Vec<(Site, usize)>,
    live: FxHashMap<usize, (usize, Live)>,
    /// By site: that of all devices together, and that of each.
    peak: HighWater,
    peaks: BTreeMap<i8, HighWater>,
    start: Instant,
    interval: Duration,
    /// One for each interval that has passed.
    samples: Vec<Sample>,
    /// By line.
    this_interval: HighWater,
    is_quiet: bool,
}

impl Recording {
    /// # Safety
    /// `locator` may be called for as long as this lives.
    pub(super) unsafe fn new(locator: Locator, scope: Scope) -> Self {
        Self {
            locator,
            scope,
            alarm: None,
            files: FxHashMap::from_iter([("".into(), 0)]),
            numbers: FxHashMap::default(),
            sites: Vec::new(),
            live: FxHashMap::default(),
            peak: HighWater::default(),
            peaks: BTreeMap::new(),
            start: Instant::now(),
            interval: FIRST_INTERVAL,
            samples: Vec::new(),
            this_interval: HighWater::default(),
            is_quiet: true,
        }
    }

    pub(super) fn add(&mut self, memory: Memory, address: usize, block: Live) {
        if !self.scope.has(memory) {
            return;
        }
        // SAFETY: whoever made this recording keeps the locator usable for as long as it lives.
        let place = unsafe { (self.locator.locate)(self.locator.state) };
        let file = self.file(place.file());
        let site = self.number(Site { file, line: place.line, stack: place.stack, memory });
        // torch may have moved an external storage, and its address been given out again.
        self.freed(address);
        self.live.insert(address, (site, block));
        self.change(site, block.nbytes as isize);
        self.is_quiet = false;
    }

    pub(super) fn freed(&mut self, address: usize) {
        if let Some((site, block)) = self.live.remove(&address) {
            self.change(site, -(block.nbytes as isize));
        }
    }

    pub(super) fn take_due_alarm(&mut self) -> Option<Alarm> {
        self.alarm.take_if(|(level, _)| self.peak.total > *level).map(|(_, ring)| ring)
    }

    /// Leaves this much of the recent past out of the timeline.
    pub(super) fn skip(&mut self, pause: Duration) {
        self.start += pause;
    }

    fn file(&mut self, name: &str) -> usize {
        let next = self.files.len();
        match name {
            "" => 0,
            _ => self
                .files
                .get(name)
                .copied()
                .unwrap_or_else(|| *self.files.entry(name.into()).or_insert(next)),
        }
    }

    fn number(&mut self, site: Site) -> usize {
        if let Some(&known) = self.numbers.get(&site) {
            return known;
        }
        let unknown = Site { file: 0, line: 0, stack: 0, ..site };
        if self.sites.len() >= MAX_SITES && site != unknown {
            return self.number(unknown);
        }
        let line = (site.stack != 0).then(|| self.number(Site { stack: 0, ..site }));
        let number = self.sites.len();
        self.sites.push((site, line.unwrap_or(number)));
        self.numbers.insert(site, number);
        number
    }

    fn change(&mut self, site: usize, nbytes: isize) {
        self.catch_up();
        let (Site { memory, .. }, line) = self.sites[site];
        self.peak.change(site, nbytes);
        self.peaks.entry(memory.device).or_default().change(site, nbytes);
        self.this_interval.change(line, nbytes);
    }

    fn sample(&self) -> Sample {
        let of_device = |&device: &i8| {
            let is_there = |it: &(usize, _)| self.sites[it.0].0.memory.device == device;
            largest(self.this_interval.parts().filter(is_there), LINES_IN_A_SAMPLE)
        };
        let largest = largest(self.peaks.keys().flat_map(of_device), usize::MAX);
        Sample { nbytes: self.this_interval.highest, is_quiet: self.is_quiet, largest }
    }

    /// Samples the intervals that have ended.
    fn catch_up(&mut self) {
        let (elapsed, mut quiet) = (self.start.elapsed(), None);
        for passed in 0.. {
            if elapsed < self.interval * (self.samples.len() as u32 + 1) {
                break;
            }
            let sample = match passed {
                0 => self.sample(),
                _ => quiet.get_or_insert_with(|| self.sample()).clone(),
            };
            self.samples.push(sample);
            self.this_interval.reset();
            self.is_quiet = true;
            if self.samples.len() == MAX_SAMPLES {
                let merged = |[a, b]: &[Sample; 2]| {
                    let higher = if a.nbytes > b.nbytes { a } else { b };
                    Sample { is_quiet: a.is_quiet && b.is_quiet, ..higher.clone() }
                };
                self.samples = self.samples.as_chunks().0.iter().map(merged).collect();
                self.interval *= 2;
            }
        }
    }

    /// On all devices, and on the host.
    pub(super) fn totals(&self) -> [usize; 2] {
        [self.peak.total, self.peaks.get(&HOST).map_or(0, |it| it.total)]
    }

    pub(super) fn read(&mut self, mut emit: impl FnMut(Row<'_>)) {
        self.catch_up();
        let mut files = vec![""; self.files.len()];
        self.files.iter().for_each(|(name, &number)| files[number] = name);
        for &(Site { file, line, stack, memory }, _) in &self.sites {
            emit(Row::Site { place: Place::new(files[file], line).in_stack(stack), memory });
        }
        for (&address, &(site, Live { nbytes, serial })) in &self.live {
            emit(Row::Live { site, address, nbytes, serial });
        }
        let mut emit_with_totals = |head, totals: &[(usize, Amount)]| {
            emit(head);
            for &(site, Amount { nbytes, count }) in totals {
                emit(Row::Total { site, nbytes, count });
            }
        };
        let parts = |peak: &HighWater| largest(peak.parts(), usize::MAX);
        emit_with_totals(Row::Peak { nbytes: self.peak.highest }, &parts(&self.peak));
        for (&device, peak) in &self.peaks {
            emit_with_totals(Row::DevicePeak { device }, &parts(peak));
        }
        for (sample, position) in self.samples.iter().chain([&self.sample()]).zip(0..) {
            let (&Sample { nbytes, is_quiet, .. }, time) = (sample, self.interval * position);
            let nanoseconds = time.as_nanos() as u64;
            emit_with_totals(Row::Sample { nanoseconds, nbytes, is_quiet }, &sample.largest);
        }
    }
}
