//! A ward's own account of what it has inherited.

use crate::member::Fork;

/// What a forked process has by its forebears' holds.
#[derive(Debug, Default)]
pub(crate) struct Inheritance {
    /// Those that we are a ward of.
    pub(crate) forks: Vec<Fork>,
    /// Blocks that were born before this are inherited.
    pub(crate) before: u32,
    pub(crate) blocks: usize,
    /// Whether we have let go of one, which a ward cannot do.
    pub(crate) is_due: bool,
    /// Whether a child with no member may be leaning on our locks.
    pub(crate) is_entailed: bool,
}

impl Inheritance {
    /// Lets go of a block if it is inherited, and returns whether it was.
    pub(crate) fn forgo(&mut self, born: u32) -> bool {
        let is_inherited = born < self.before;
        self.blocks -= usize::from(is_inherited);
        self.is_due |= is_inherited;
        is_inherited
    }
}
