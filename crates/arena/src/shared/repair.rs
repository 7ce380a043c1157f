//! Making every index again, after a member has died with the lock.

use std::iter::Peekable;
use std::ops::Range;

use super::ledger::{HeldBy, Ledger, SPACE};
use crate::Result;

impl Ledger<'_> {
    /// The only authoritative change that this makes is to end the holds of items that are not in a fifo. So it
    /// can itself be cut short at any point, and run again.
    #[cold]
    pub(crate) fn repair(&self) -> Result<()> {
        let header = self.header();
        let (mut blocks, mut queued) = (Vec::new(), Vec::new());
        header.spare_hold.set(0);
        for (index, hold) in self.all_holds() {
            match HeldBy::of(hold) {
                HeldBy::User(_) | HeldBy::Call(_) => {}
                HeldBy::Item { side, number }
                    if (self.side(side).head.get()..self.side(side).tail.get())
                        .contains(&number) =>
                {
                    queued.push((side, number, hold.rank.get(), index));
                }
                _ => {
                    HeldBy::Nobody.store(hold);
                    self.spare(index, hold);
                    continue;
                }
            }
            blocks.push((self.span(hold)?, index, hold));
        }
        header.live_holds.set(blocks.len());

        for side in &header.sides {
            side.first.set(0);
            side.used.set(0);
            side.kept.set(0);
            side.in_flight.set(0);
        }
        queued.sort_unstable();
        queued.iter().try_for_each(|&(side, .., index)| self.append(self.side(side), index))?;

        for group in self.all_groups() {
            group.holds.set(0);
            group.blocks.set(0);
            group.nbytes.set(0);
        }
        blocks.sort_unstable_by_key(|(span, ..)| span.start);
        for holds in blocks.chunk_by(|a, b| a.0.start == b.0.start) {
            let (span, root, hold) = holds[0];
            self.make_root(root, hold, span);
            holds
                .iter()
                .try_for_each(|&(.., hold)| self.join(hold, span, root, HeldBy::of(hold)))?;
        }

        self.free_all_but(blocks.iter().map(|(span, ..)| span.extent()).peekable())?;
        (0..2).for_each(|zone| self.mark_used(self.reached(zone)));
        (0..=SPACE).for_each(|event| self.fire(event));
        Ok(())
    }

    /// The extents come in order of their starts.
    fn free_all_but(&self, mut taken: Peekable<impl Iterator<Item = Range<usize>>>) -> Result<()> {
        self.forget_gaps();
        for mut rest in (0..=self.last_segment()).map(|number| self.plan.segment(number)) {
            while let Some(extent) = taken.next_if(|extent| extent.start < rest.end) {
                if rest.start < extent.start {
                    self.give_back(rest.start..extent.start)?;
                }
                rest.start = rest.start.max(extent.end);
            }
            if !rest.is_empty() {
                self.give_back(rest)?;
            }
        }
        Ok(())
    }
}
