//! One process's part in its arenas: the blocks that it holds, allocation, forks and sweeping.

pub(crate) mod alloc;
pub(crate) mod arena;
pub(crate) mod block;
pub(crate) mod bytes;
pub(crate) mod fork_child;
pub(crate) mod raw_block;
pub(crate) mod registry;
pub(crate) mod shortage;
pub(crate) mod standalone;
pub(crate) mod sweep;
pub(crate) mod ticket;
pub(crate) mod waiter;
