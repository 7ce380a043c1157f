//! Holds, summed by how long they last. So finding the dead never has to go through the living's.

use std::collections::BTreeSet;

use crate::Result;
use crate::error::damaged;
use crate::layout::Holder;
use crate::ledger::{HeldBy, Ledger};
use crate::member::Tenure;

/// While there are fewer, an unused holder is left for its member, who is likely to want it again.
const UNCROWDED: usize = 32;

impl Holder {
    pub(crate) fn tenure(&self) -> Tenure {
        let [member, born, until] =
            [&self.member, &self.born, &self.until].map(|it| it.get() as u32);
        Tenure { member, born, until }
    }
}

impl<'a> Ledger<'a> {
    #[inline]
    pub(crate) fn holder(&self, index: usize) -> Result<&'a Holder> {
        self.mapping.holders().get(index).ok_or_else(|| damaged("a holder is outside its table"))
    }

    /// Every holder that has ever been used.
    pub(crate) fn all_holders(&self) -> &'a [Holder] {
        let table = self.mapping.holders();
        &table[..self.header().holders.get().min(table.len())]
    }

    /// The holder for `tenure`, unless there are too many. `hint` is what this last gave.
    #[inline]
    pub(crate) fn holder_for(&self, tenure: Tenure, hint: usize) -> Option<usize> {
        match self.all_holders().get(hint).is_some_and(|holder| holder.tenure() == tenure) {
            true => Some(hint),
            false => self.find_holder(tenure),
        }
    }

    #[cold]
    fn find_holder(&self, tenure: Tenure) -> Option<usize> {
        let known = self.all_holders();
        if let Some(index) = known.iter().position(|holder| holder.tenure() == tenure) {
            return Some(index);
        }
        // Each member starts elsewhere, so that two do not go on taking one from each other.
        let mut round = (0..known.len()).map(|step| (tenure.member as usize + step) % known.len());
        let unused = round.find(|&index| known[index].holds.get() == 0);
        let index = unused.filter(|_| known.len() >= UNCROWDED).unwrap_or(known.len());
        let holder = self.holders().get(index)?;
        self.header().holders.set(known.len().max(index + 1));
        holder.born.set(tenure.born as usize);
        holder.until.set(tenure.until as usize);
        holder.member.set(tenure.member as usize);
        Some(index)
    }

    /// Ends the holds and the waits of the dead, and returns whether there were any.
    pub(crate) fn reap(&self) -> Result<bool> {
        let is_over = |holder: &Holder| holder.holds.get() > 0 && !self.lasts(holder.tenure());
        let holders = self.all_holders().iter().enumerate();
        let over: BTreeSet<_> =
            holders.filter(|(_, it)| is_over(it)).map(|(index, _)| index).collect();
        let mut any = self.dismiss(|waiter| !self.is_alive(waiter.member.get() as u32));
        if !over.is_empty() {
            for (index, hold) in self.all_holds() {
                if let HeldBy::Keeper(holder) | HeldBy::Carrier(holder) = HeldBy::of(hold)
                    && over.contains(&holder)
                {
                    self.release(index)?;
                    any = true;
                }
            }
        }
        Ok(any)
    }
}
