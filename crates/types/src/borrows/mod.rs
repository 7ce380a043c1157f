//! Who is reading or writing which bytes: many readers or one writer, by address.
//!
//! Most borrows end with the call that took them. So the newest few stand in a short list, and only
//! those that outlast it move into a tree.

mod entry;
mod pattern;
mod tree;

pub use entry::{Access, BorrowId, Kind};

use std::iter;

use self::entry::Entry;
use self::pattern::Pattern;
use self::tree::Tree;
use crate::{Geometry, GeometryRef};

const RECENT: usize = 8;

/// Whether two views of one storage have a byte in common. When in doubt they do.
pub fn overlap(a: &Geometry, b: &Geometry) -> bool {
    let [a, b] =
        [a, b].map(|it| Pattern::new(it.byte_range().start, it.byte_range().end, &it.by_ref()));
    a.overlaps(&b)
}

/// The borrows that are alive.
#[derive(Debug, Default)]
pub struct Borrows {
    recent: Vec<Entry>,
    /// Apart, so that a reader never walks past readers.
    readers: Tree,
    writers: Tree,
    made: u64,
}

impl Borrows {
    /// No borrows.
    pub const fn new() -> Self {
        Self { recent: Vec::new(), readers: Tree::EMPTY, writers: Tree::EMPTY, made: 0 }
    }

    /// Borrows the elements that start at the address `first`, unless that conflicts with another.
    #[inline(always)]
    pub fn insert(
        &mut self,
        first: usize,
        geometry: &GeometryRef<'_>,
        kind: Kind,
    ) -> Option<BorrowId> {
        let start = if geometry.numel() == 0 { 0 } else { first };
        let end = start.saturating_add(geometry.extent());
        let is_near =
            self.recent.iter().any(|old| old.pattern.start < end && start < old.pattern.end)
                || self.writers.last_end() > start
                || kind.access == Access::Write && self.readers.last_end() > start;
        if is_near && self.conflicts(&Pattern::new(start, end, geometry), kind) {
            return None;
        }
        if self.recent.len() == RECENT {
            self.age();
        }
        self.made += 1;
        let serial = self.made;
        // Made in place: a copy of what has just been stored would stall.
        self.recent.extend(iter::once_with(|| Entry {
            pattern: Pattern::new(start, end, geometry),
            serial,
            kind,
        }));
        Some(BorrowId { start, serial })
    }

    #[inline(never)]
    fn conflicts(&self, pattern: &Pattern, kind: Kind) -> bool {
        let conflicts = |old: &Entry| old.kind.excludes(kind) && old.pattern.overlaps(pattern);
        let has_conflict = |tree: &Tree| tree.any(pattern.start, pattern.end, &conflicts);
        self.recent.iter().any(conflicts)
            || has_conflict(&self.writers)
            || kind.access == Access::Write && has_conflict(&self.readers)
    }

    /// Ends a borrow that [`insert`](Self::insert) gave.
    #[inline(always)]
    pub fn remove(&mut self, id: BorrowId) {
        match self.recent.iter().rposition(|entry| entry.serial == id.serial) {
            Some(last) if last + 1 == self.recent.len() => drop(self.recent.pop()),
            Some(place) => drop(self.recent.swap_remove(place)),
            None => [&mut self.readers, &mut self.writers].into_iter().for_each(|it| it.remove(id)),
        }
    }

    #[cold]
    fn age(&mut self) {
        for entry in self.recent.drain(..) {
            match entry.kind.access {
                Access::Read => self.readers.insert(entry),
                Access::Write => self.writers.insert(entry),
            }
        }
    }
}
