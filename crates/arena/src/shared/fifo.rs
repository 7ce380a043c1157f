//! Items in line. An item is some holds, the first of which is on its envelope.

use smallvec::SmallVec;

use super::layout::Side;
use super::ledger::{HeldBy, Ledger, SPACE};
use crate::Result;
use crate::error::damaged;

/// Those of one item.
pub(crate) type Holds = SmallVec<[usize; 4]>;

/// Where an item gets one of its holds.
pub(crate) enum Contribution {
    /// It takes this over.
    Given(usize),
    /// It makes another on the same block.
    Shared(usize),
}

impl Side {
    pub(crate) fn len(&self) -> usize {
        self.tail.get().saturating_sub(self.head.get())
    }
}

impl Ledger<'_> {
    pub(crate) fn push(
        &self,
        side: usize,
        holds: impl Iterator<Item = Contribution>,
        stamp: usize,
        spilled: usize,
    ) -> Result<()> {
        let fifo = self.side(side);
        let item = HeldBy::Item { side, number: fifo.tail.get() };
        for (rank, contribution) in holds.enumerate() {
            let index = match contribution {
                Contribution::Given(index) => self.pass(self.hold(index)?, item).map(|_| index)?,
                Contribution::Shared(sibling) => self.share(sibling, item)?,
            };
            let hold = self.hold(index)?;
            hold.rank.set(rank);
            hold.stamp.set(stamp);
            hold.spilled_before.set(fifo.spilled.get());
            self.append(fifo, index)?;
        }
        fifo.spilled.add(spilled.cast_signed());
        // Until this store the item is not in the fifo, and a repair would end its holds.
        fifo.tail.add(1);
        self.fire(side);
        Ok(())
    }

    pub(crate) fn append(&self, fifo: &Side, index: usize) -> Result<()> {
        self.hold(index)?.link.set(0);
        match fifo.first.get() {
            0 => fifo.first.set(index),
            _ => self.hold(fifo.last.get())?.link.set(index),
        }
        fifo.last.set(index);
        Ok(())
    }

    /// The stamp of the first item, if there is an item.
    pub(crate) fn first_stamp(&self, side: usize) -> Result<Option<usize>> {
        let fifo = self.side(side);
        (fifo.len() > 0).then(|| Ok(self.hold(fifo.first.get())?.stamp.get())).transpose()
    }

    /// The bytes of the items in the fifo that are in their senders' own arenas, for want of room here.
    pub(crate) fn spilled_bytes(&self, side: usize) -> usize {
        let fifo = self.side(side);
        match fifo.spilled.get() {
            0 => 0,
            all => self
                .hold(fifo.first.get())
                .map_or(0, |first| all.saturating_sub(first.spilled_before.get())),
        }
    }

    /// The holds of the first item, and the hold that follows them.
    pub(crate) fn first_item(&self, side: usize) -> Result<(Holds, usize)> {
        let fifo = self.side(side);
        let item = HeldBy::Item { side, number: fifo.head.get() };
        let (mut holds, mut index) = (Holds::new(), fifo.first.get());
        while index != 0 && HeldBy::of(self.hold(index)?) == item {
            // The ranks rise, so a chain that goes round ends here.
            if self.hold(index)?.rank.get() != holds.len() || holds.len() > self.holds().len() {
                return Err(damaged("an item's holds are out of order"));
            }
            holds.push(index);
            index = self.hold(index)?.link.get();
        }
        Ok((holds, index))
    }

    /// Removes the [first item](Self::first_item). The caller then passes each of its holds on.
    pub(crate) fn pop(&self, side: usize, next: usize) {
        // From this store on the item is not in the fifo, and a repair would end its holds.
        self.side(side).head.add(1);
        self.side(side).first.set(next);
        self.fire(SPACE);
    }
}
