//! The one error type.

use std::io;

use rtorchptr_types::Size;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and its fields mean")]
pub enum Error {
    /// A geometry is not valid, or this process is out of memory.
    #[error(transparent)]
    Data(#[from] rtorchptr_types::Error),

    /// An argument broke the rule that the message gives.
    #[error("{0}")]
    Invalid(String),

    /// The time ran out. The message says what was being waited for.
    #[error("{0}")]
    TimedOut(String),

    /// The [`WaitHooks`](crate::WaitHooks) ended a wait, with this error.
    #[error(transparent)]
    Interrupted(Box<dyn std::error::Error + Send + Sync>),

    #[error(
        "this needs {} and can never fit an arena of {}. Raise the capacity, or send it in parts",
        Size(*.nbytes), Size(*.capacity)
    )]
    TooLarge { nbytes: usize, capacity: usize },

    #[error("the other end of the connection has closed it, or has died")]
    Disconnected,

    /// Another process sent something, or left something in shared memory, that fails a check.
    #[error("{0}")]
    BadPeer(String),

    #[error("could not {what}: {source}")]
    Os { what: &'static str, source: io::Error },
}

pub(crate) fn os<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Error {
    move |source| Error::Os { what, source: source.into() }
}

#[cold]
pub(crate) fn damaged(what: &str) -> Error {
    Error::BadPeer(format!("another process has sent or left a damaged arena: {what}"))
}
