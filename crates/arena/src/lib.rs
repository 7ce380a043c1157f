//! Tensors between processes, at the speed of memory and through any crash. It needs no libtorch.
//!
//! Tensors live in an *arena*: one anonymous file that each process maps once. A [`Queue`] has an
//! arena, and so does a [`Connection`] between unrelated processes. The other end may be this crate,
//! `rtorchptr::shm` or Python's `rtorchptr.shm`.
//!
//! ```
//! use rtorchptr_arena::{DType, Geometry, Queue, Tensor};
//!
//! let queue = Queue::new(0, 1 << 20)?;
//! let bytes = queue.allocate(4, None)?;
//! bytes.write(0, &[1, 2, 3, 4])?;
//! queue.put(&[Tensor::new(bytes, Geometry::contiguous(DType::U8, &[2, 2])?)], b"label", None)?;
//!
//! let message = queue.get(None)?;
//! assert_eq!(message.tensors[0].storage.read(1..3)?, [2, 3]);
//! # Ok::<(), rtorchptr_arena::Error>(())
//! ```
//!
//! A [`Publisher`] gives any number of [`Subscriber`]s one copy of a model's weights.
//!
//! A block of an arena is reused only when no process and no queued item holds it, and the holds of
//! a dead process are ended by the living. rtorchptr's `docs/shm.md` describes the layout, and why a
//! process may be killed at any moment.

#![deny(unsafe_code)]

mod descriptor;
mod error;
mod fork;
mod limits;
mod mmap;
mod wait;

mod process;
mod shared;
mod transport;
mod weights;

pub use error::{Error, Result};
pub use process::bytes::SharedBytes;
pub use process::ticket::Ticket;
pub use rtorchptr_types::{DType, Geometry};
pub use transport::connection::{Connection, connect};
pub use transport::listener::{Listener, listen};
pub use transport::message::Message;
pub use transport::queue::Queue;
pub use transport::tensor::{Storage, Tensor, Transfer};
pub use wait::{Interruption, Wait, WaitHooks};
pub use weights::{Publisher, Subscriber, Version, VersionBytes};
