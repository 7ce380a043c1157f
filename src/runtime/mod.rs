//! What a process has once: the GIL and exit, deferred release, borrows, and the table by which every
//! copy of this crate reaches them.

pub(crate) mod backlog;
pub(crate) mod borrows;
pub(crate) mod callback;
pub(crate) mod changes;
pub(crate) mod copy_lock;
pub(crate) mod deleter;
pub(crate) mod dispatcher;
pub(crate) mod external;
pub(crate) mod flush;
pub(crate) mod fork;
pub(crate) mod gil;
pub(crate) mod lock;
pub(crate) mod orphans;
pub(crate) mod release;
pub(crate) mod shutdown;
pub(crate) mod streams;
pub(crate) mod table;
pub(crate) mod thread_state;
pub(crate) mod writes;
