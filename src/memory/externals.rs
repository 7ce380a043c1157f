//! The wrapped, shared, mapped and GPU memory that recordings have been told of.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::recording::Live;

/// Several owners may have the same bytes, which then count once.
#[derive(Default)]
pub(super) struct Externals {
    /// From an owner's key to the address of its bytes.
    owners: FxHashMap<usize, usize>,
    /// By address, with the number of their owners.
    blocks: FxHashMap<usize, (Live, usize)>,
}

impl Externals {
    pub(super) fn is_empty(&self) -> bool {
        self.owners.is_empty()
    }

    pub(super) fn get(&self, address: usize) -> Option<&Live> {
        self.blocks.get(&address).map(|(block, _)| block)
    }

    /// Returns whether the bytes are new.
    pub(super) fn add(&mut self, key: usize, address: usize, block: Live) -> bool {
        let Entry::Vacant(owner) = self.owners.entry(key) else { return false };
        owner.insert(address);
        let (_, owners) = self.blocks.entry(address).or_insert((block, 0));
        *owners += 1;
        *owners == 1
    }

    /// Gives the address of the bytes if that was their last owner.
    pub(super) fn remove(&mut self, key: usize) -> Option<usize> {
        let Entry::Occupied(mut block) = self.blocks.entry(self.owners.remove(&key)?) else {
            return None;
        };
        block.get_mut().1 -= 1;
        (block.get().1 == 0).then(|| block.remove_entry().0)
    }
}
