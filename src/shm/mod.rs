//! Tensors between processes, at the speed of memory and through any crash.
//!
//! Tensors live in an *arena*: one anonymous file that each process maps once. A [`Queue`] has an
//! arena, and so does a [`Connection`] between unrelated processes. A block of it is reused only
//! when no process and no queued item holds it, and the holds of a dead process are ended by the
//! living. `docs/shm.md` describes the layout and why a process may be killed at any moment.
//!
//! A `timeout` of `None` is no limit. A call that waits or makes a large copy lets go of the GIL, if
//! its thread has it. With the `python` feature, one that waits also runs Python's signal handlers.
//!
//! Another process may write to a shared tensor at any time. That makes a copy of it a mix of
//! values, and breaks the promise that [`as_slice`](crate::TensorImpl::as_slice) asks for.

// The shared state.
mod futex;
mod heap;
mod holder;
mod lane;
mod layout;
mod ledger;
mod repair;

// This process's part in it.
mod arena;
mod block;
mod fork;
mod registry;
mod room;
mod sweep;
mod ticket;
mod wait;

// Items, and the ways to send them.
mod connection;
mod listener;
mod message;
mod outgoing;
mod queue;
mod route;
mod socket;

use std::io;
use std::time::Duration;

pub use connection::{Connection, connect};
pub use listener::{Listener, listen};
pub use message::Message;
pub use queue::Queue;
#[cfg(feature = "extension")]
pub(crate) use {
    registry::ample_capacity,
    ticket::{export, import},
};

use crate::ptr::gil;
use crate::{DType, Error, Geometry, Result, TensorPtr};

/// A shared tensor outside any queue. Its values are whatever was there before.
///
/// A forked child shares it, and so does whoever receives it from any queue or connection.
///
/// # Errors
/// If such tensors would come to twice the machine's memory, or the system refuses.
pub fn empty(shape: &[usize], dtype: DType) -> Result<TensorPtr> {
    let nbytes = Geometry::contiguous(dtype, shape)?.byte_range().end;
    let wait = wait::Wait::new(Some(Duration::ZERO));
    registry::own()?.empty_tensor(shape, dtype, wait, || Ok(())).map_err(|error| match error {
        Error::TooLarge { .. } => Error::OutOfMemory { nbytes },
        other => other,
    })
}

/// Runs a copy of `nbytes`, without the GIL if that is worth the wait to get it back.
fn moving<R>(nbytes: usize, copy: impl FnOnce() -> R) -> R {
    if nbytes < 256 << 10 { copy() } else { gil::without(copy) }
}

fn os<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Error {
    move |source| Error::Os { what, source: source.into() }
}

#[cold]
fn damaged(what: &str) -> Error {
    Error::BadPeer(format!("another process has sent or left a damaged arena: {what}"))
}
