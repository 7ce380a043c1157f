//! What a tracker found.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::calls;
use crate::Size;

/// How many entries of each list are printed.
const SHOWN: usize = 10;

/// The allocations made while a [`Tracker`](super::Tracker) ran.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Those that are still alive, largest first.
    pub live: Vec<Allocation>,
    /// The most that were alive at once.
    pub peak_bytes: usize,
    /// What made that up, by line, largest first.
    pub peak: Vec<LineTotal>,
    /// The highest moment of each of up to 1,024 equal intervals.
    pub timeline: Vec<Sample>,
}

/// A line of source code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Line {
    /// The path of the file.
    pub file: Arc<str>,
    /// Counted from 1.
    pub number: u32,
}

/// One block of memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Allocation {
    /// Where it was allocated, if that is known.
    pub line: Option<Line>,
    /// The size that was asked for.
    pub nbytes: usize,
    /// The address of its bytes.
    pub address: usize,
    pub(crate) serial: u64,
}

/// What one line had alive at some moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineTotal {
    /// The line, if it is known.
    pub line: Option<Line>,
    /// The size of its allocations.
    pub nbytes: usize,
    /// Their number.
    pub count: usize,
}

/// The highest moment of an interval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// From the start of tracking to that of the interval.
    pub time: Duration,
    /// All that was alive.
    pub nbytes: usize,
    /// The 16 lines that had the most of it.
    pub largest: Vec<LineTotal>,
}

impl Report {
    /// The size of all of [`live`](Self::live).
    pub fn live_bytes(&self) -> usize {
        self.live.iter().map(|allocation| allocation.nbytes).sum()
    }
}

impl Allocation {
    /// Whether it has not been freed since the report was made.
    pub fn is_alive(&self) -> bool {
        (calls::get().is_live)(self.address, self.serial)
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.number)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |f: &mut fmt::Formatter<'_>, nbytes, line: &Option<Line>| match line {
            Some(line) => write!(f, "\n{:>12}  {line}", Size(nbytes)),
            None => write!(f, "\n{:>12}  no mark", Size(nbytes)),
        };
        write!(f, "Peak: {}", Size(self.peak_bytes))?;
        self.peak.iter().take(SHOWN).try_for_each(|it| entry(f, it.nbytes, &it.line))?;
        write!(f, "\nStill alive: {}", Size(self.live_bytes()))?;
        self.live.iter().take(SHOWN).try_for_each(|it| entry(f, it.nbytes, &it.line))
    }
}
