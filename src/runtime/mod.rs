//! What a process has once: the GIL and exit, deferred release, fork, statistics, the shared tables.

#[cfg(feature = "python")]
pub(crate) mod adoption;
mod backlog;
mod borrow_state;
pub(crate) mod borrow_table;
pub(crate) mod callback;
pub(crate) mod changes;
pub(crate) mod deleter;
pub(crate) mod flush;
mod fork;
pub(crate) mod gil;
pub(crate) mod guests;
pub(crate) mod orphans;
pub(crate) mod range_lock;
mod range_table;
pub(crate) mod release;
pub(crate) mod shared;
pub(crate) mod shutdown;
pub(crate) mod statistics;
mod thread_state;
