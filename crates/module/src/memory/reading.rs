//! A recording, as Python is given it.

use pyo3::prelude::*;
use rtorchptr::__private::Row;
use rtorchptr::memory::Tracker;

/// For each of some sites, its number, a size and a count.
type Totals = Vec<(usize, usize, usize)>;

/// `_native.pyi` says what each number is.
#[derive(Clone, Default, IntoPyObject)]
pub(super) struct Reading(
    Vec<(u8, i8, u32, u32)>,
    Vec<(usize, usize, usize, u64)>,
    Vec<(Option<i8>, Totals)>,
    Vec<(f64, usize, bool, Totals)>,
);

impl Reading {
    pub(super) fn of(tracker: &Tracker) -> Self {
        let mut reading = Self::default();
        let Self(sites, live, peaks, samples) = &mut reading;
        tracker.read(&mut |row| match row {
            Row::Site { place, memory } => {
                sites.push((memory.origin as u8, memory.device, place.line, place.stack));
            }
            Row::Live { site, address, nbytes, serial } => {
                live.push((site, address, nbytes, serial))
            }
            Row::Peak { .. } => peaks.push((None, Vec::new())),
            Row::DevicePeak { device } => peaks.push((Some(device), Vec::new())),
            Row::Sample { nanoseconds, nbytes, is_quiet } => {
                samples.push((nanoseconds as f64 / 1e9, nbytes, is_quiet, Vec::new()));
            }
            Row::Total { site, nbytes, count } => {
                let totals =
                    samples.last_mut().map(|it| &mut it.3).or(peaks.last_mut().map(|it| &mut it.1));
                totals.expect("a peak comes first").push((site, nbytes, count));
            }
        });
        live.sort_unstable_by_key(|&(_, _, nbytes, serial)| (std::cmp::Reverse(nbytes), serial));
        reading
    }
}
