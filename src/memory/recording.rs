//! What one tracker has seen. Beyond the blocks that are alive its size is bounded.

#![expect(unsafe_code)]

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use crate::runtime::table::heap::{Locator, Origin, Place, Row, Scope};
use rustc_hash::FxHashMap;

/// Further lines count as unknown. Only generated code comes near this.
const MAX_SITES: usize = 1 << 16;
/// When the timeline has this many samples, they are merged in pairs.
const MAX_SAMPLES: usize = 1024;
const FIRST_INTERVAL: Duration = Duration::from_micros(250);
const SITES_IN_A_SAMPLE: usize = 16;

/// An allocation that has not been freed.
#[derive(Clone, Copy)]
pub(super) struct Live {
    pub(super) nbytes: usize,
    /// Tells it from other blocks that have had the same address.
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    nbytes: usize,
    count: usize,
}

/// The highest total so far, and what each site had then.
///
/// Copying every site at each new high would be slow. Instead a site's amount is saved before its
/// first change after one.
#[derive(Default)]
struct HighWater {
    nbytes: usize,
    /// Counts the highs.
    epoch: u64,
    saved: Vec<(u64, Amount)>,
}

impl HighWater {
    fn set(&mut self, nbytes: usize) {
        (self.nbytes, self.epoch) = (nbytes, self.epoch + 1);
    }

    fn record(&mut self, site: usize, before: Amount, total: usize) {
        if total > self.nbytes {
            self.set(total);
        } else if self.saved[site].0 != self.epoch {
            self.saved[site] = (self.epoch, before);
        }
    }

    /// The sites that had anything, largest first.
    fn totals(&self, now: &[Amount]) -> Vec<(usize, Amount)> {
        let amounts = self.saved.iter().zip(now);
        let then = amounts.map(|(&(epoch, old), &now)| if epoch == self.epoch { old } else { now });
        let mut totals: Vec<_> = then.enumerate().filter(|total| total.1.count > 0).collect();
        totals.sort_by_key(|total| Reverse(total.1.nbytes));
        totals
    }

    fn sample(&self, now: &[Amount]) -> Highest {
        let largest = self.totals(now).iter().take(SITES_IN_A_SAMPLE).copied().collect();
        Highest { nbytes: self.nbytes, largest }
    }
}

/// The highest moment of an interval.
#[derive(Clone)]
struct Highest {
    nbytes: usize,
    largest: Vec<(usize, Amount)>,
}

/// # Invariants
/// `locator` may be called.
pub(super) struct Recording {
    locator: Locator,
    pub(super) scope: Scope,
    /// Called once, when the total passes this.
    pub(super) alarm: Option<(usize, extern "C" fn())>,
    /// By file and line. Site 0 is the unknown one.
    sites: FxHashMap<Box<str>, FxHashMap<u32, usize>>,
    amounts: Vec<Amount>,
    live: FxHashMap<usize, (usize, Live)>,
    total: usize,
    peak: HighWater,
    start: Instant,
    interval: Duration,
    /// One for each interval that has passed.
    samples: Vec<Highest>,
    this_interval: HighWater,
}

impl Recording {
    /// # Safety
    /// `locator` may be called for as long as this lives.
    pub(super) unsafe fn new(locator: Locator, scope: Scope) -> Self {
        let mut recording = Self {
            locator,
            scope,
            alarm: None,
            sites: FxHashMap::default(),
            amounts: Vec::new(),
            live: FxHashMap::default(),
            total: 0,
            peak: HighWater::default(),
            start: Instant::now(),
            interval: FIRST_INTERVAL,
            samples: Vec::new(),
            this_interval: HighWater::default(),
        };
        recording.site(Place::UNKNOWN);
        recording
    }

    pub(super) fn allocated(&mut self, address: usize, block: Live) {
        if self.scope.has_allocations {
            self.add(self.locate(), address, block);
        }
    }

    pub(super) fn added_external(&mut self, origin: Origin, address: usize, block: Live) {
        let name = match origin {
            Origin::Wrapped => "wrapped",
            Origin::Shared => "shared",
            Origin::Mapped => "mapped",
        };
        if self.scope.has_external {
            self.add(Place::new(name, self.locate().line), address, block);
        }
    }

    /// It is good until the next call.
    fn locate(&self) -> Place<'static> {
        // SAFETY: whoever made this recording keeps the locator usable for as long as it lives.
        unsafe { (self.locator.locate)(self.locator.state) }
    }

    fn add(&mut self, place: Place<'_>, address: usize, block: Live) {
        let site = self.site(place);
        // torch may have moved an external storage, and its address been given out again.
        if let Some(stale) = self.live.insert(address, (site, block)) {
            self.subtract(stale);
        }
        let Amount { nbytes, count } = self.amounts[site];
        self.update(site, Amount { nbytes: nbytes + block.nbytes, count: count + 1 });
    }

    pub(super) fn take_due_alarm(&mut self) -> Option<extern "C" fn()> {
        self.alarm.take_if(|(level, _)| self.total > *level).map(|(_, ring)| ring)
    }

    fn subtract(&mut self, (site, block): (usize, Live)) {
        let Amount { nbytes, count } = self.amounts[site];
        self.update(site, Amount { nbytes: nbytes - block.nbytes, count: count - 1 });
    }

    pub(super) fn freed(&mut self, address: usize) {
        if let Some(gone) = self.live.remove(&address) {
            self.subtract(gone);
        }
    }

    fn site(&mut self, place: Place<'_>) -> usize {
        if let Some(&site) = self.sites.get(place.file()).and_then(|lines| lines.get(&place.line)) {
            return site;
        }
        let site = self.amounts.len();
        if site == MAX_SITES {
            return 0;
        }
        self.sites.entry(place.file().into()).or_default().insert(place.line, site);
        self.amounts.push(Amount::default());
        self.peak.saved.push(Default::default());
        self.this_interval.saved.push(Default::default());
        site
    }

    fn update(&mut self, site: usize, amount: Amount) {
        self.catch_up();
        let before = std::mem::replace(&mut self.amounts[site], amount);
        self.total = self.total - before.nbytes + amount.nbytes;
        self.peak.record(site, before, self.total);
        self.this_interval.record(site, before, self.total);
    }

    /// Samples the intervals that have ended.
    fn catch_up(&mut self) {
        let elapsed = self.start.elapsed();
        let mut quiet = None;
        while elapsed >= self.interval * (self.samples.len() as u32 + 1) {
            let sample = || self.this_interval.sample(&self.amounts);
            self.samples.push(quiet.clone().unwrap_or_else(sample));
            if quiet.is_none() {
                self.this_interval.set(self.total);
                quiet = Some(self.this_interval.sample(&self.amounts));
            }
            if self.samples.len() == MAX_SAMPLES {
                let pairs = self.samples.chunks(2);
                let higher = pairs.flat_map(|pair| pair.iter().max_by_key(|sample| sample.nbytes));
                self.samples = higher.cloned().collect();
                self.interval *= 2;
            }
        }
    }

    pub(super) fn total(&self) -> usize {
        self.total
    }

    pub(super) fn read(&mut self, mut emit: impl FnMut(Row<'_>)) {
        self.catch_up();
        let mut places = vec![Place::UNKNOWN; self.amounts.len()];
        for (file, lines) in &self.sites {
            lines.iter().for_each(|(&line, &site)| places[site] = Place::new(file, line));
        }
        places.into_iter().for_each(|place| emit(Row::Site(place)));
        for (&address, &(site, Live { nbytes, serial })) in &self.live {
            emit(Row::Live { site, address, nbytes, serial });
        }
        let mut emit_with_totals = |head, totals: &[(usize, Amount)]| {
            emit(head);
            for &(site, Amount { nbytes, count }) in totals {
                emit(Row::LineTotal { site, nbytes, count });
            }
        };
        emit_with_totals(Row::Peak { nbytes: self.peak.nbytes }, &self.peak.totals(&self.amounts));
        let unfinished = self.this_interval.sample(&self.amounts);
        for (sample, position) in self.samples.iter().chain([&unfinished]).zip(0..) {
            let nanoseconds = (self.interval * position).as_nanos() as u64;
            emit_with_totals(Row::Sample { nanoseconds, nbytes: sample.nbytes }, &sample.largest);
        }
    }
}
