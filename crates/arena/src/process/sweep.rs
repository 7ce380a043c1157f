//! Giving unused pages back to the system.
//!
//! Freed pages are kept for a second or two, since reusing them is what makes an arena fast. One
//! thread in each process sweeps its arenas, and runs only while one of them has pages worth it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use super::arena::Arena;
use crate::Result;
use crate::shared::layout::{ALIGN, CHUNK, Chunk, Kind};
use crate::shared::ledger::Ledger;
use crate::wait::{TICK, now_in_millis};

const PERIOD: Duration = Duration::from_secs(1);
/// How many sweeps a chunk's free pages go at, counting from when one was last freed.
const SWEEPS: u8 = 2;
/// As `SWEEPS`, for the first chunks of a growing queue, which a loader will want again next epoch.
const LINGERING_SWEEPS: u8 = 30;
const LINGERING_BYTES: usize = 256 << 20;

static RUNNING: AtomicBool = AtomicBool::new(false);

/// Starts the thread, unless it is running. It sweeps whichever `arenas` there are each time.
pub(crate) fn start(arenas: fn() -> Vec<Arc<Arena>>) {
    if !RUNNING.load(SeqCst) && !RUNNING.swap(true, SeqCst) {
        let started =
            thread::Builder::new().name("rtorchptr-sweep".into()).spawn(move || run(arenas));
        // The next call tries again.
        started.map_err(|_| RUNNING.store(false, SeqCst)).ok();
    }
}

pub(crate) fn after_fork_in_child() {
    RUNNING.store(false, SeqCst);
}

fn run(arenas: fn() -> Vec<Arc<Arena>>) {
    let due = || arenas().into_iter().filter(|arena| arena.is_worth_sweeping());
    loop {
        thread::sleep(PERIOD);
        // A damaged arena is reported to whoever next uses it.
        let swept = due().filter(|arena| arena.sweep().is_ok()).count();
        if swept == 0 {
            RUNNING.store(false, SeqCst);
            // One may have grown while we still seemed to be running. If that is missed even so, its
            // next use starts this thread again.
            if due().count() == 0 || RUNNING.swap(true, SeqCst) {
                return;
            }
        }
    }
}

impl Arena {
    fn sweep(&self) -> Result<()> {
        let Some(locked) = self.try_lock(TICK)? else { return Ok(()) };
        if !locked.ledger.is_due_to_sweep() {
            return Ok(());
        }
        locked.ledger.reap()?;
        let reached = [0, 1].map(|zone| locked.ledger.reached(zone));
        drop(locked);
        for chunk in reached.into_iter().flat_map(chunks_of) {
            if self.mapping.chunks()[chunk].age.load(Relaxed) > 0 {
                // A chunk at a time, so that nobody waits long for the lock.
                let Some(locked) = self.try_lock(TICK)? else { return Ok(()) };
                locked.ledger.age(chunk)?;
                drop(locked);
                thread::yield_now();
            }
        }
        self.try_lock(TICK)?.map_or(Ok(()), |locked| locked.ledger.shrink_reach())
    }
}

fn chunks_of(range: Range<usize>) -> Range<usize> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

impl Ledger<'_> {
    /// Notes that the free pages in `range`, which is in the heap, have just been in use.
    pub(crate) fn mark_used(&self, range: Range<usize>) {
        for chunk in chunks_of(range) {
            let lingers = self.kind == Kind::Growing
                && (chunk * CHUNK).wrapping_sub(self.plan.small) < LINGERING_BYTES;
            let (age, sweeps) =
                (&self.chunks()[chunk].age, if lingers { LINGERING_SWEEPS } else { SWEEPS });
            // A store would take the cache line from the other processes.
            if age.load(Relaxed) != sweeps {
                age.store(sweeps, Relaxed);
            }
        }
    }

    /// The part of a zone that may have pages.
    pub(crate) fn reached(&self, zone: usize) -> Range<usize> {
        let whole = self.plan.zones()[zone].clone();
        whole.start..whole.start + self.header().reach[zone].get().min(whole.len())
    }

    /// Whether it is time to sweep, given that other processes do too.
    fn is_due_to_sweep(&self) -> bool {
        let (now, swept_at) = (now_in_millis(), &self.header().swept_at);
        let due = now.abs_diff(swept_at.get()) >= PERIOD.as_millis() as usize;
        if due {
            swept_at.set(now);
        }
        due
    }

    /// The free parts of a chunk, in order.
    fn free_in(&self, chunk: usize) -> Result<Vec<Range<usize>>> {
        let (start, end) = (chunk * CHUNK, (chunk + 1) * CHUNK);
        let [before, mut next] = self.gaps_around(start)?;
        let mut gaps = Vec::from_iter(before.filter(|gap| gap.end > start));
        while let Some(gap) = next.filter(|gap| gap.start < end && gaps.len() <= CHUNK / ALIGN) {
            [_, next] = self.gaps_around(gap.start + 1)?;
            gaps.push(gap);
        }
        Ok(gaps.into_iter().map(|gap| gap.start.max(start)..gap.end.clamp(start, end)).collect())
    }

    fn age(&self, chunk: usize) -> Result<()> {
        let Chunk { age, is_populated } = &self.chunks()[chunk];
        let left = age.load(Relaxed).saturating_sub(1);
        if left == 0 {
            for gap in self.free_in(chunk)? {
                is_populated.store(0, Relaxed);
                self.discard(gap);
            }
        }
        age.store(left, Relaxed);
        Ok(())
    }

    /// Lowers each zone's `reach` past the pages that have gone back to the system.
    fn shrink_reach(&self) -> Result<()> {
        let header = self.header();
        for (zone, reach) in header.reach.iter().enumerate() {
            let Range { start, mut end } = self.reached(zone);
            for chunk in chunks_of(start..end).rev() {
                // The end of a segment is in no gap.
                let top = end.min(self.plan.segment(self.plan.segment_of(end - 1)).end);
                let last = self.free_in(chunk)?.pop().filter(|gap| gap.end >= top);
                match last.filter(|_| self.chunks()[chunk].age.load(Relaxed) == 0) {
                    Some(gap) => end = end.min(gap.start),
                    None => break,
                }
                if end > chunk * CHUNK {
                    break;
                }
            }
            reach.set(end - start);
        }
        if header.live_holds.get() == 0 {
            header.last_hold.set(0);
            header.spare_hold.set(0);
            self.free_everything()?;
            self.discard_records();
            header.groups.set(0);
        }
        Ok(())
    }
}
