//! Borrows, to be found by overlap. It is a treap in the order of their starts, where
//! each subtree knows its last end.
//!
//! The iset crate would serve, but among 100,000 borrows its searches take twice as long.

use std::cmp::Ordering;

use super::entry::{BorrowId, Entry};

#[derive(Debug, Default)]
pub(super) struct Tree {
    root: Option<Box<Node>>,
    /// It is not in the node, so that a search touches none that it passes by.
    last_end: usize,
}

#[derive(Debug)]
struct Node {
    entry: Entry,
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

    fn last_end(&self) -> usize {
        self.entry.pattern.end.max(self.left.last_end).max(self.right.last_end)
    }

    fn into_tree(self: Box<Self>) -> Tree {
        Tree { last_end: self.last_end(), root: Some(self) }
    }
}

impl Tree {
    pub(super) const EMPTY: Self = Self { root: None, last_end: 0 };

    #[inline]
    pub(super) fn last_end(&self) -> usize {
        self.last_end
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        let (before, after) = self.take().split(entry.id());
        let node = Node { entry, left: Self::EMPTY, right: Self::EMPTY };
        *self = before.join(Box::new(node).into_tree()).join(after);
    }

    pub(super) fn remove(&mut self, id: BorrowId) {
        let Some(node) = &mut self.root else { return };
        match id.cmp(&node.entry.id()) {
            Ordering::Less => node.left.remove(id),
            Ordering::Greater => node.right.remove(id),
            Ordering::Equal => return *self = node.left.take().join(node.right.take()),
        }
        self.last_end = node.last_end();
    }

    /// One that reaches into `start..end` and passes `test`.
    #[inline]
    pub(super) fn find(
        &self,
        start: usize,
        end: usize,
        test: &impl Fn(&Entry) -> bool,
    ) -> Option<&Entry> {
        if self.last_end > start { self.search(start, end, test) } else { None }
    }

    fn search(&self, start: usize, end: usize, test: &impl Fn(&Entry) -> bool) -> Option<&Entry> {
        let mut tree = self;
        while let Some(node) = tree.root.as_ref().filter(|_| tree.last_end > start) {
            if node.entry.pattern.start >= end {
                tree = &node.left;
            } else if node.entry.pattern.end > start && test(&node.entry) {
                return Some(&node.entry);
            } else if let Some(found) = node.left.find(start, end, test) {
                return Some(found);
            } else {
                tree = &node.right;
            }
        }
        None
    }

    /// Those before `key`, and the rest.
    fn split(self, key: BorrowId) -> (Self, Self) {
        let Some(mut node) = self.root else { return (Self::EMPTY, Self::EMPTY) };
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
        match (self.root, later.root) {
            (Some(mut first), Some(second)) if first.priority() > second.priority() => {
                first.right = first.right.take().join(second.into_tree());
                first.into_tree()
            }
            (Some(first), Some(mut second)) => {
                second.left = first.into_tree().join(second.left.take());
                second.into_tree()
            }
            (first, second) => first.or(second).map_or(Self::EMPTY, Node::into_tree),
        }
    }
}
