//! Tensors between processes, at the speed of memory and through any crash.
//!
//! Tensors live in an *arena*: one anonymous file that each process maps once. A [`Queue`] has an
//! arena, and so does a [`Connection`] between unrelated processes. The other end may also be
//! `rtorchptr-arena`, which these are built on and which needs no libtorch. `docs/shm.md` describes
//! the layout and why a process may be killed at any moment.
//!
//! A [`Publisher`] gives any number of [`Subscriber`]s one copy of a model's weights.
//!
//! A `timeout` of `None` is no limit. A call that waits or makes a large copy lets go of the GIL, if
//! its thread has it. With the `python` feature, one that waits also runs Python's signal handlers.
//!
//! Another process may write to a shared tensor at any time. That makes a copy of it a mix of
//! values, and breaks the promise that [`as_slice`](crate::TensorImpl::as_slice) asks for.

#[cfg(feature = "python")]
mod arrival;
mod connection;
#[cfg(feature = "python")]
pub(crate) mod for_python;
mod message;
mod queue;
mod storage;
mod wait;
mod weights;

pub use connection::{Connection, Listener, connect, listen};
pub use message::Message;
pub use queue::Queue;
use rtorchptr_arena::SharedBytes;
pub use weights::{Publisher, Subscriber, Weights};

use crate::{DType, Result, TensorPtr};

/// A shared tensor outside any queue. Its values are whatever was there before.
///
/// A forked child shares it, and so does whoever receives it from any queue or connection.
///
/// # Errors
/// If it is more than twice the machine's memory, or the system refuses.
pub fn empty(shape: &[usize], dtype: DType) -> Result<TensorPtr> {
    storage::empty_tensor(shape, dtype, |nbytes| SharedBytes::new(nbytes, wait::up_to(None)))
}
