//! Ranges of addresses, to be found by overlap. It is a treap in the order of their starts, where
//! each node knows the last end below it.

use std::cmp::Ordering;

use super::BorrowId;

#[derive(Debug, Default)]
pub(super) struct Tree(Option<Box<Node>>);

#[derive(Debug)]
struct Node {
    start: usize,
    end: usize,
    id: BorrowId,
    last_end: usize,
    left: Tree,
    right: Tree,
}

impl Node {
    /// SplitMix64's mixer. It stands in for a random number, so the tree is shallow whatever comes.
    fn priority(&self) -> u64 {
        let mix = |bits: u64, shift: u32, factor| (bits ^ (bits >> shift)).wrapping_mul(factor);
        let bits = u64::from(self.id).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(mix(bits, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb)
    }

    fn refresh(&mut self) {
        self.last_end = self.end.max(self.left.last_end()).max(self.right.last_end());
    }

    fn into_tree(mut self: Box<Self>) -> Tree {
        self.refresh();
        Tree(Some(self))
    }
}

impl Tree {
    pub(super) const EMPTY: Self = Self(None);

    #[inline]
    fn last_end(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.last_end)
    }

    fn take(&mut self) -> Self {
        Self(self.0.take())
    }

    pub(super) fn insert(&mut self, start: usize, end: usize, id: BorrowId) {
        let node = Node { start, end, id, last_end: end, left: Self::EMPTY, right: Self::EMPTY };
        let (before, after) = self.take().split((start, id));
        *self = before.join(Box::new(node).into_tree()).join(after);
    }

    pub(super) fn remove(&mut self, start: usize, id: BorrowId) {
        let Some(node) = &mut self.0 else { return };
        match (start, id).cmp(&(node.start, node.id)) {
            Ordering::Less => node.left.remove(start, id),
            Ordering::Greater => node.right.remove(start, id),
            Ordering::Equal => return *self = node.left.take().join(node.right.take()),
        }
        node.refresh();
    }

    /// One that overlaps `start..end` and that `accept` agrees to.
    #[inline]
    pub(super) fn find(
        &self,
        start: usize,
        end: usize,
        accept: &impl Fn(BorrowId) -> bool,
    ) -> Option<BorrowId> {
        let mut tree = self;
        while let Some(node) = tree.0.as_ref().filter(|node| node.last_end > start) {
            if node.start >= end {
                tree = &node.left;
            } else if node.end > start && accept(node.id) {
                return Some(node.id);
            } else if node.left.last_end() > start
                && let Some(found) = node.left.find(start, end, accept)
            {
                return Some(found);
            } else {
                tree = &node.right;
            }
        }
        None
    }

    /// Those before `key`, and the rest.
    fn split(self, key: (usize, BorrowId)) -> (Self, Self) {
        let Some(mut node) = self.0 else { return (Self::EMPTY, Self::EMPTY) };
        let other;
        if (node.start, node.id) < key {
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
