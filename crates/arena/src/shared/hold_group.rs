//! Holds are grouped by process and lifetime, so a dead process's can be found without scanning
//! the rest.

use std::collections::BTreeSet;

use super::layout::HoldGroup;
use super::ledger::{HeldBy, Ledger};
use super::member::Lifetime;
use crate::Result;
use crate::error::damaged;

/// While there are fewer groups, an unused one is left for its member, who is likely to want it again.
const UNCROWDED: usize = 32;

impl HoldGroup {
    pub(crate) fn lifetime(&self) -> Lifetime {
        let [member, first_fork, until] =
            [&self.member, &self.first_fork, &self.until].map(|it| it.get() as u32);
        Lifetime { member, first_fork, until }
    }
}

impl<'a> Ledger<'a> {
    #[inline]
    pub(crate) fn group(&self, index: usize) -> Result<&'a HoldGroup> {
        self.mapping.groups().get(index).ok_or_else(|| damaged("a hold group is outside its table"))
    }

    /// Every hold group that has ever been used.
    pub(crate) fn all_groups(&self) -> &'a [HoldGroup] {
        let table = self.mapping.groups();
        &table[..self.header().groups.get().min(table.len())]
    }

    /// The hold group for `lifetime`, unless there are too many. `hint` is what this last gave.
    #[inline]
    pub(crate) fn group_for(&self, lifetime: Lifetime, hint: usize) -> Option<usize> {
        match self.all_groups().get(hint).is_some_and(|group| group.lifetime() == lifetime) {
            true => Some(hint),
            false => self.find_group(lifetime),
        }
    }

    #[cold]
    fn find_group(&self, lifetime: Lifetime) -> Option<usize> {
        let known = self.all_groups();
        if let Some(index) = known.iter().position(|group| group.lifetime() == lifetime) {
            return Some(index);
        }
        // Each member starts elsewhere, so that two do not go on taking one from each other.
        let mut round =
            (0..known.len()).map(|step| (lifetime.member as usize + step) % known.len());
        let unused = round.find(|&index| known[index].holds.get() == 0);
        let index = unused.filter(|_| known.len() >= UNCROWDED).unwrap_or(known.len());
        let group = self.groups().get(index)?;
        self.header().groups.set(known.len().max(index + 1));
        group.first_fork.set(lifetime.first_fork as usize);
        group.until.set(lifetime.until as usize);
        group.member.set(lifetime.member as usize);
        Some(index)
    }

    /// Ends the holds and the waits of dead processes, and returns whether there were any.
    pub(crate) fn reap(&self) -> Result<bool> {
        let is_over = |group: &HoldGroup| group.holds.get() > 0 && !self.lasts(group.lifetime());
        let groups = self.all_groups().iter().enumerate();
        let over: BTreeSet<_> =
            groups.filter(|(_, it)| is_over(it)).map(|(index, _)| index).collect();
        let mut any = self.remove_waiters(|waiter| !self.is_alive(waiter.member.get() as u32));
        if !over.is_empty() {
            for (index, hold) in self.all_holds() {
                if let HeldBy::User(group) | HeldBy::Call(group) = HeldBy::of(hold)
                    && over.contains(&group)
                {
                    self.release(index)?;
                    any = true;
                }
            }
        }
        Ok(any)
    }
}
