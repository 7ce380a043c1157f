//! Borrows, to be found by overlap. It is a treap in the order of their starts, where
//! each node knows the last end below it.

use std::cmp::Ordering;

use super::entry::{BorrowId, Entry};

#[derive(Debug, Default)]
pub(super) struct Tree(Option<Box<Node>>);

#[derive(Debug)]
struct Node {
    entry: Entry,
    last_end: usize,
    left: Tree,
    right: Tree,
}

impl Node {
    /// SplitMix64's mixer. It stands in for a random number, so the tree is shallow whatever comes.
    fn priority(&self) -> u64 {
        let mix = |bits: u64, shift: u32, factor| (bits ^ (bits >> shift)).wrapping_mul(factor);
        let bits = self.entry.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(bits, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb)
    }

    fn refresh(&mut self) {
        self.last_end = self.entry.pattern.end.max(self.left.last_end()).max(self.right.last_end());
    }

    fn into_tree(mut self: Box<Self>) -> Tree {
        self.refresh();
        Tree(Some(self))
    }
}

impl Tree {
    pub(super) const EMPTY: Self = Self(None);

    #[inline]
    pub(super) fn last_end(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.last_end)
    }

    fn take(&mut self) -> Self {
        Self(self.0.take())
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        let (before, after) = self.take().split(entry.id());
        let node = Node { entry, last_end: 0, left: Self::EMPTY, right: Self::EMPTY };
        *self = before.join(Box::new(node).into_tree()).join(after);
    }

    pub(super) fn remove(&mut self, id: BorrowId) {
        let Some(node) = &mut self.0 else { return };
        match id.cmp(&node.entry.id()) {
            Ordering::Less => node.left.remove(id),
            Ordering::Greater => node.right.remove(id),
            Ordering::Equal => return *self = node.left.take().join(node.right.take()),
        }
        node.refresh();
    }

    /// Whether `test` holds for any that reaches into `start..end`.
    #[inline]
    pub(super) fn any(&self, start: usize, end: usize, test: &impl Fn(&Entry) -> bool) -> bool {
        self.last_end() > start && self.search(start, end, test)
    }

    fn search(&self, start: usize, end: usize, test: &impl Fn(&Entry) -> bool) -> bool {
        let mut tree = self;
        while let Some(node) = tree.0.as_ref().filter(|node| node.last_end > start) {
            if node.entry.pattern.start >= end {
                tree = &node.left;
            } else if node.entry.pattern.end > start && test(&node.entry)
                || node.left.any(start, end, test)
            {
                return true;
            } else {
                tree = &node.right;
            }
        }
        false
    }

    /// Those before `key`, and the rest.
    fn split(self, key: BorrowId) -> (Self, Self) {
        let Some(mut node) = self.0 else { return (Self::EMPTY, Self::EMPTY) };
        let other;
        if node.entry.id() < key {
            (node.right, other) = node.right.take().split(key);
            (node.into_tree(), other)
        } else {
            (other, node.left) = node.left.take().split(key);
            (other, node.into_tree())
        }
    }

    /// All of `self` come before all of `later`.
    fn join(self, later: Self) -> Self {
        match (self.0, later.0) {
            (Some(mut first), Some(second)) if first.priority() > second.priority() => {
                first.right = first.right.take().join(Self(Some(second)));
                first.into_tree()
            }
            (first, Some(mut second)) if first.is_some() => {
                second.left = Self(first).join(second.left.take());
                second.into_tree()
            }
            (first, second) => Self(first.or(second)),
        }
    }
}
