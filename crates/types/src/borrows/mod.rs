//! Who is reading or writing which bytes: many readers or one writer, by address.
//!
//! Most borrows end with the call that took them. So the newest few stand in a short list, and only
//! those that outlast it move into a tree.

mod footprint;
mod tree;

pub use footprint::{Access, Footprint};
use smallvec::SmallVec;

use self::footprint::Pattern;
use self::tree::Tree;

const RECENT: usize = 8;

/// The borrows that are alive.
#[derive(Debug, Default)]
pub struct Borrows {
    /// By [`BorrowId`].
    entries: Vec<Entry>,
    vacant: Vec<BorrowId>,
    recent: SmallVec<[BorrowId; RECENT]>,
    /// Those that read, and those that write. Apart, so that a reader never walks past readers.
    older: [Tree; 2],
}

/// Names a borrow until it is removed.
pub type BorrowId = u32;

#[derive(Debug)]
struct Entry {
    pattern: Pattern,
    kind: Kind,
}

/// What a borrow is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Kind {
    /// Whether it writes.
    pub access: Access,
    /// Copies take turns by other means, so one never conflicts with another here.
    pub is_copy: bool,
}

impl Kind {
    #[inline]
    fn excludes(self, other: Self) -> bool {
        let writes = self.access == Access::Write || other.access == Access::Write;
        writes && !(self.is_copy && other.is_copy)
    }
}

impl Borrows {
    /// No borrows.
    pub const fn new() -> Self {
        let older = [Tree::EMPTY, Tree::EMPTY];
        Self { entries: Vec::new(), vacant: Vec::new(), recent: SmallVec::new_const(), older }
    }

    /// Adds a borrow, unless it conflicts with another.
    #[inline]
    pub fn insert(&mut self, footprint: &Footprint<'_>, kind: Kind) -> Option<BorrowId> {
        let entry = Entry { pattern: Pattern::of(footprint), kind };
        if self.conflict(&entry).is_some() {
            return None;
        }
        if self.recent.len() == RECENT {
            self.age();
        }
        let id = if let Some(id) = self.vacant.pop() {
            self.entries[id as usize] = entry;
            id
        } else {
            self.entries.push(entry);
            (self.entries.len() - 1).try_into().expect("memory runs out before 2^32 borrows")
        };
        self.recent.push(id);
        Some(id)
    }

    /// Ends a borrow that [`insert`](Self::insert) gave.
    #[inline]
    pub fn remove(&mut self, id: BorrowId) {
        if let Some(place) = self.recent.iter().position(|&other| other == id) {
            self.recent.swap_remove(place);
        } else {
            let Entry { pattern, kind } = &self.entries[id as usize];
            self.older[kind.access as usize].remove(pattern.start, id);
        }
        self.vacant.push(id);
    }

    #[inline]
    fn conflict(&self, new: &Entry) -> Option<BorrowId> {
        let conflicts = |id: BorrowId| {
            let old = &self.entries[id as usize];
            old.kind.excludes(new.kind) && old.pattern.overlaps(&new.pattern)
        };
        let [readers, writers] = &self.older;
        let search = |tree: &Tree| tree.find(new.pattern.start, new.pattern.end, &conflicts);
        let recent = self.recent.iter().copied().find(|&id| conflicts(id));
        recent.or_else(|| search(writers)).or_else(|| match new.kind.access {
            Access::Read => None,
            Access::Write => search(readers),
        })
    }

    #[cold]
    fn age(&mut self) {
        for id in self.recent.drain(..) {
            let Entry { pattern, kind } = &self.entries[id as usize];
            self.older[kind.access as usize].insert(pattern.start, pattern.end, id);
        }
    }
}
