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

use rustix::time::{ClockId, clock_gettime};

use crate::Result;
use crate::arena::Arena;
use crate::layout::CHUNK;
use crate::ledger::Ledger;
use crate::wait::TICK;

const PERIOD: Duration = Duration::from_secs(1);
/// How many sweeps a chunk's free pages go at, counting from when one was last freed.
const SWEEPS: u8 = 2;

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
            // One may have grown while we still seemed to be running.
            if due().count() == 0 || RUNNING.swap(true, SeqCst) {
                return;
            }
        }
    }
}

impl Arena {
    fn sweep(&self) -> Result<()> {
        let Some(locked) = self.try_lock(TICK)? else { return Ok(()) };
        if !locked.ledger.take_turn() {
            return Ok(());
        }
        locked.ledger.reap()?;
        let chunks = locked.ledger.header().reach.get().div_ceil(CHUNK);
        drop(locked);
        for (chunk, age) in self.mapping.ages().iter().enumerate().take(chunks) {
            if age.load(Relaxed) > 0 {
                // A chunk at a time, so that nobody waits long for the lock.
                let Some(locked) = self.try_lock(TICK)? else { return Ok(()) };
                locked.ledger.age(chunk)?;
                drop(locked);
                thread::yield_now();
            }
        }
        self.try_lock(TICK)?.map_or(Ok(()), |locked| locked.ledger.draw_in())
    }
}

impl Ledger<'_> {
    /// Notes that the free pages in `range` have just been in use.
    pub(crate) fn mark_used(&self, range: Range<usize>) {
        let ages = self.ages().iter().take(range.end.div_ceil(CHUNK)).skip(range.start / CHUNK);
        ages.for_each(|age| age.store(SWEEPS, Relaxed));
    }

    /// Whether it is time to sweep, given that other processes do too.
    fn take_turn(&self) -> bool {
        let now = clock_gettime(ClockId::Monotonic);
        let now = now.tv_sec as usize * 1000 + now.tv_nsec as usize / 1_000_000;
        let swept_at = &self.header().swept_at;
        let due = now.abs_diff(swept_at.get()) >= PERIOD.as_millis() as usize;
        if due {
            swept_at.set(now);
        }
        due
    }

    fn age(&self, chunk: usize) -> Result<()> {
        let age = &self.ages()[chunk];
        let left = age.load(Relaxed).saturating_sub(1);
        if left == 0 {
            let (start, end, gaps) = (chunk * CHUNK, (chunk + 1) * CHUNK, self.free()?);
            let from = gaps.partition_point(|gap| gap.end.get() <= start);
            for gap in gaps[from..].iter().map(|gap| gap.get()).take_while(|gap| gap.start < end) {
                self.discard(gap.start.max(start)..gap.end.min(end));
            }
        }
        age.store(left, Relaxed);
        Ok(())
    }

    /// Lowers the reach to what is still held or has yet to age.
    fn draw_in(&self) -> Result<()> {
        let header = self.header();
        let reach = header.reach.get();
        let last_gap = self.free()?.last().map(|gap| gap.get());
        let held = last_gap.filter(|gap| gap.end == self.heap_len()).map_or(reach, |gap| gap.start);
        let mut ages = self.ages().iter().take(reach.div_ceil(CHUNK));
        let ageing = ages.rposition(|age| age.load(Relaxed) > 0).map_or(0, |chunk| chunk + 1);
        header.reach.set(held.max(ageing * CHUNK).min(reach));
        if header.live_holds.get() == 0 {
            header.last_hold.set(0);
            header.spare_hold.set(0);
            self.discard_records();
        }
        Ok(())
    }
}
