//! Items in line. An item is some holds, the first of which is on its envelope.

use super::damaged;
use super::layout::Lane;
use super::ledger::{Ledger, Owner, ROOM};
use crate::Result;

impl Lane {
    pub(super) fn len(&self) -> usize {
        self.tail.get().saturating_sub(self.head.get())
    }
}

impl Ledger<'_> {
    pub(super) fn lane(&self, lane: usize) -> &Lane {
        &self.header().lanes[lane]
    }

    /// Adds an item that holds the same blocks as `holds`.
    pub(super) fn push(
        &self,
        lane: usize,
        holds: impl Iterator<Item = usize>,
        stamp: usize,
    ) -> Result<()> {
        let line = self.lane(lane);
        let owner = Owner::Item { lane, number: line.tail.get() };
        for (rank, sibling) in holds.enumerate() {
            let index = self.share(sibling, owner)?;
            let hold = self.hold(index)?;
            hold.rank.set(rank);
            hold.stamp.set(stamp);
            self.append(line, index)?;
        }
        // Until this store the item is not in the lane, and a repair would end its holds.
        line.tail.add(1);
        self.fire(lane);
        Ok(())
    }

    pub(super) fn append(&self, line: &Lane, index: usize) -> Result<()> {
        self.hold(index)?.link.set(0);
        match line.first.get() {
            0 => line.first.set(index),
            _ => self.hold(line.last.get())?.link.set(index),
        }
        line.last.set(index);
        Ok(())
    }

    /// The stamp of the first item, if there is an item.
    pub(super) fn peek(&self, lane: usize) -> Result<Option<usize>> {
        let line = self.lane(lane);
        (line.len() > 0).then(|| Ok(self.hold(line.first.get())?.stamp.get())).transpose()
    }

    /// Removes the first item, and passes its holds to `taker`.
    pub(super) fn pop(&self, lane: usize, taker: Owner) -> Result<Vec<usize>> {
        let line = self.lane(lane);
        let item = Owner::Item { lane, number: line.head.get() };
        // From this store on the item is not in the lane, and a repair would end its holds.
        line.head.add(1);
        self.fire(ROOM);
        let mut holds = Vec::new();
        for _ in 0..self.holds().len() {
            let index = line.first.get();
            let next = (index != 0).then(|| self.hold(index)).transpose()?;
            let Some(hold) = next.filter(|hold| Owner::of(hold) == item) else {
                return Ok(holds);
            };
            line.first.set(hold.link.get());
            taker.take(hold);
            holds.push(index);
        }
        Err(damaged("an item has no end"))
    }
}
