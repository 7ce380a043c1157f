//! Items in line. An item is some holds, the first of which is on its envelope.

use crate::Result;
use crate::error::damaged;
use crate::layout::Fifo;
use crate::ledger::{HeldBy, Ledger, ROOM};

impl Fifo {
    pub(crate) fn len(&self) -> usize {
        self.tail.get().saturating_sub(self.head.get())
    }
}

impl Ledger<'_> {
    pub(crate) fn fifo(&self, fifo: usize) -> &Fifo {
        &self.header().fifos[fifo]
    }

    /// Adds an item that holds the same blocks as `holds`.
    pub(crate) fn push(
        &self,
        fifo: usize,
        holds: impl Iterator<Item = usize>,
        stamp: usize,
    ) -> Result<()> {
        let line = self.fifo(fifo);
        let held_by = HeldBy::Item { fifo, number: line.tail.get() };
        for (rank, sibling) in holds.enumerate() {
            let index = self.share(sibling, held_by)?;
            let hold = self.hold(index)?;
            hold.rank.set(rank);
            hold.stamp.set(stamp);
            self.append(line, index)?;
        }
        // Until this store the item is not in the fifo, and a repair would end its holds.
        line.tail.add(1);
        self.fire(fifo);
        Ok(())
    }

    pub(crate) fn append(&self, line: &Fifo, index: usize) -> Result<()> {
        self.hold(index)?.link.set(0);
        match line.first.get() {
            0 => line.first.set(index),
            _ => self.hold(line.last.get())?.link.set(index),
        }
        line.last.set(index);
        Ok(())
    }

    /// The stamp of the first item, if there is an item.
    pub(crate) fn peek(&self, fifo: usize) -> Result<Option<usize>> {
        let line = self.fifo(fifo);
        (line.len() > 0).then(|| Ok(self.hold(line.first.get())?.stamp.get())).transpose()
    }

    /// Removes the first item, and passes its holds to `taker`.
    pub(crate) fn pop(&self, fifo: usize, taker: HeldBy) -> Result<Vec<usize>> {
        let line = self.fifo(fifo);
        let item = HeldBy::Item { fifo, number: line.head.get() };
        // From this store on the item is not in the fifo, and a repair would end its holds.
        line.head.add(1);
        self.fire(ROOM);
        let mut holds = Vec::new();
        for _ in 0..self.holds().len() {
            let index = line.first.get();
            let next = (index != 0).then(|| self.hold(index)).transpose()?;
            let Some(hold) = next.filter(|hold| HeldBy::of(hold) == item) else {
                return Ok(holds);
            };
            line.first.set(hold.link.get());
            taker.take(hold);
            holds.push(index);
        }
        Err(damaged("an item has no end"))
    }
}
