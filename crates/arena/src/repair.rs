//! Clearing up after the dead, and saying who has what.

use std::collections::{BTreeMap, BTreeSet};

use rtorchptr_types::Size;

use crate::Result;
use crate::ledger::{HeldBy, Ledger, ROOM};

impl Ledger<'_> {
    /// Makes every index again, after a member has died with the lock.
    ///
    /// The only truth that this changes is to end the holds of items that are not in a fifo. So it
    /// can itself be cut short at any point, and run again.
    pub(crate) fn repair(&self) -> Result<()> {
        let header = self.header();
        let (mut blocks, mut queued) = (Vec::new(), Vec::new());
        header.spare_hold.set(0);
        for (index, hold) in self.all_holds() {
            match HeldBy::of(hold) {
                HeldBy::Member(_) => {}
                HeldBy::Item { fifo, number }
                    if (self.fifo(fifo).head.get()..self.fifo(fifo).tail.get())
                        .contains(&number) =>
                {
                    queued.push((fifo, number, hold.rank.get(), index));
                }
                _ => {
                    HeldBy::Nobody.take(hold);
                    hold.link.set(header.spare_hold.get());
                    header.spare_hold.set(index);
                    continue;
                }
            }
            blocks.push((self.span(hold)?.extent(), index));
        }
        header.live_holds.set(blocks.len());

        header.fifos.iter().for_each(|line| line.first.set(0));
        queued.sort_unstable();
        queued.iter().try_for_each(|&(fifo, .., index)| self.append(self.fifo(fifo), index))?;

        header.gaps.set(0);
        let mut end = 0;
        blocks.sort_unstable_by_key(|(extent, _)| extent.start);
        for ring in blocks.chunk_by(|a, b| a.0.start == b.0.start) {
            let (extent, first) = &ring[0];
            self.hold(*first)?.previous.set(*first);
            self.hold(*first)?.next.set(*first);
            ring[1..].iter().try_for_each(|&(_, index)| self.join_ring(index, *first))?;
            if end < extent.start {
                self.give_back(end..extent.start)?;
            }
            end = extent.end;
        }
        if end < self.heap_len() {
            self.give_back(end..self.heap_len())?;
        }
        self.mark_used(0..header.reach.get());
        (0..=ROOM).for_each(|event| self.fire(event));
        Ok(())
    }

    /// Ends the holds of the dead, and returns whether there were any.
    pub(crate) fn reap(&self) -> Result<bool> {
        let mut alive = BTreeMap::new();
        for (index, hold) in self.all_holds() {
            if let HeldBy::Member(id) = HeldBy::of(hold)
                && !*alive.entry(id).or_insert_with(|| self.is_alive(id))
            {
                self.release(index)?;
            }
        }
        Ok(alive.values().any(|alive| !alive))
    }

    /// "3 MiB is in 3 queued items, process 71 (this one) holds 1 MiB in 2 blocks, and ..."
    pub(crate) fn report(&self, own_id: u32) -> Result<String> {
        const NAMED: usize = 5;
        let mut blocks = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, hold) in self.all_holds() {
            let member = match HeldBy::of(hold) {
                HeldBy::Nobody => continue,
                HeldBy::Member(id) => Some(id),
                HeldBy::Item { .. } => None,
            };
            let extent = self.span(hold)?.extent();
            blocks.entry(member).or_default().insert((extent.start, extent.len()));
        }
        let bytes = |blocks: &BTreeSet<(usize, usize)>| {
            Size(blocks.iter().map(|&(_, len)| len).fold(0, usize::saturating_add))
        };
        let mut largest: Vec<_> = blocks.iter().map(|(id, of)| (bytes(of), of.len(), id)).collect();
        largest.sort_unstable_by(|a, b| b.cmp(a));

        let items = self.fifo(0).len().saturating_add(self.fifo(1).len());
        let mut parts = Vec::new();
        for &(size, count, member) in largest.iter().take(NAMED) {
            parts.push(match *member {
                None => format!("{size} is in {}", counted(items, "queued item")),
                Some(id) => {
                    let this = if id == own_id { " (this one)" } else { "" };
                    let (name, blocks) = (self.name(id), counted(count, "block"));
                    format!("{name}{this} holds {size} in {blocks}")
                }
            });
        }
        if largest.len() > NAMED {
            parts.push(format!("less is with {}", counted(largest.len() - NAMED, "other member")));
        }
        let widest = self.free()?.iter().map(|gap| gap.get().len()).max().unwrap_or(0);
        parts.push(format!("and the largest free stretch is {}", Size(widest)));
        Ok(parts.join(", "))
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
