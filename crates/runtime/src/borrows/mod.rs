//! Who is reading or writing which bytes: many readers or one writer, by address.
//!
//! Most borrows end with the call that took them. So the newest few stand in a short list, and only
//! those that outlast it move into a tree.

mod entry;
mod pattern;
mod tree;

use std::iter;
use std::ops::Range;

use rtorchptr_types::{Access, Geometry, GeometryRef};

use self::entry::Entry;
pub use self::entry::{BorrowId, Borrower, Kind};
use self::pattern::Pattern;
use self::tree::Tree;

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
        let Range { start, end } = span(first, geometry);
        if self.is_near(start..end, kind.access)
            && self.find(first, geometry, kind.access, &|old| old.kind.excludes(kind)).is_some()
        {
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

    /// Whether a copy of these elements must wait for another, which was inserted before `own`.
    /// Waiting only for earlier ones keeps copies in order, so none starves and none deadlocks.
    pub fn has_earlier_copy(
        &self,
        first: usize,
        geometry: &GeometryRef<'_>,
        access: Access,
        own: BorrowId,
    ) -> bool {
        let is_earlier =
            |old: &Entry| old.kind.borrower == Borrower::COPY && old.serial < own.serial;
        self.find(first, geometry, access, &is_earlier).is_some()
    }

    /// The access of a guard that has some of these elements, if one does.
    #[inline]
    pub fn guard_on(&self, first: usize, geometry: &GeometryRef<'_>) -> Option<Access> {
        let is_guard = |old: &Entry| old.kind.borrower == Borrower::GUARD;
        self.is_near(span(first, geometry), Access::Write).then_some(())?;
        self.find(first, geometry, Access::Write, &is_guard).map(|guard| guard.kind.access)
    }

    /// A quick test that may wrongly say yes, and spares most borrows the search.
    #[inline(always)]
    fn is_near(&self, Range { start, end }: Range<usize>, access: Access) -> bool {
        self.recent.iter().any(|old| old.pattern.start < end && start < old.pattern.end)
            || self.writers.last_end() > start
            || access == Access::Write && self.readers.last_end() > start
    }

    /// A borrow that passes `test` and has some of these elements, where it or `access` writes.
    #[inline(never)]
    fn find(
        &self,
        first: usize,
        geometry: &GeometryRef<'_>,
        access: Access,
        test: &impl Fn(&Entry) -> bool,
    ) -> Option<&Entry> {
        let Range { start, end } = span(first, geometry);
        let pattern = Pattern::new(start, end, geometry);
        let matches = |old: &Entry| test(old) && old.pattern.overlaps(&pattern);
        let writes = |old: &&Entry| access == Access::Write || old.kind.access == Access::Write;
        (self.recent.iter().filter(writes).find(|old| matches(old)))
            .or_else(|| self.writers.find(start, end, &matches))
            .or_else(|| {
                (access == Access::Write).then(|| self.readers.find(start, end, &matches))?
            })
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

    /// Ends the copies of the threads that a forked child does not have. Their guards stay.
    pub fn after_fork(&mut self) {
        let is_copy = |entry: &Entry| entry.kind.borrower == Borrower::COPY;
        self.recent.retain(|entry| !is_copy(entry));
        for tree in [&mut self.readers, &mut self.writers] {
            while let Some(id) = tree.find(0, usize::MAX, &is_copy).map(Entry::id) {
                tree.remove(id);
            }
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

/// From the first element to the end of the last. An empty one is put where it can meet no other.
#[inline(always)]
fn span(first: usize, geometry: &GeometryRef<'_>) -> Range<usize> {
    let start = if geometry.numel() == 0 { 0 } else { first };
    start..start.saturating_add(geometry.extent())
}
