//! One borrow. What is public here is plain C, so that it can pass between extensions.

use super::pattern::Pattern;

/// Reading, or writing too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Access {
    /// Others may read meanwhile.
    Read,
    /// Nobody else may read or write meanwhile.
    Write,
}

/// What a borrow is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Kind {
    /// Whether it writes.
    pub access: Access,
    /// The borrows of one group never conflict. An operator's have its thread as theirs.
    pub group: usize,
}

impl Kind {
    /// In place of a group.
    pub const ALONE: usize = 0;
    /// The group of all copies, which take turns by other means.
    pub const COPIES: usize = 1;

    #[inline]
    pub(super) fn excludes(self, other: Self) -> bool {
        let writes = self.access == Access::Write || other.access == Access::Write;
        writes && (self.group == Self::ALONE || self.group != other.group)
    }
}

/// Names a borrow. They are ordered by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct BorrowId {
    pub(super) start: usize,
    pub(super) serial: u64,
}

impl BorrowId {
    /// That of no borrow.
    pub const NONE: Self = Self { start: 0, serial: 0 };
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) pattern: Pattern,
    pub(super) serial: u64,
    pub(super) kind: Kind,
}

impl Entry {
    pub(super) fn id(&self) -> BorrowId {
        BorrowId { start: self.pattern.start, serial: self.serial }
    }
}
