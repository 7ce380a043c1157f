//! An arena's file, which every process sees: its layout, its lock and its tables.

pub(crate) mod fifo;
pub(crate) mod futex;
pub(crate) mod futex_calls;
pub(crate) mod gap_tree;
pub(crate) mod heap;
pub(crate) mod hold_group;
pub(crate) mod layout;
pub(crate) mod ledger;
pub(crate) mod mapping;
pub(crate) mod member;
pub(crate) mod repair;
