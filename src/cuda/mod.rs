//! Memory that a device uses asynchronously, and that is never freed under a running kernel.
//!
//! Work on a GPU is only queued when a call returns, so the end of a tensor's last reference is not
//! the end of its use. torch allows for that with its own memory alone. Here an owner is dropped
//! only after the work queued on the streams where it was handed over and let go, and on each
//! that [`record_stream`], autograd, NCCL or a `non_blocking` copy has named.
//!
//! ```no_run
//! use rtorchptr::cuda::{self, Stream};
//! use rtorchptr::{DType, Device, Geometry, TensorPtr};
//!
//! # let (allocation, address) = ((), 0);
//! let stream = Stream::current(Device::CUDA)?;
//! let geometry = Geometry::contiguous(DType::F32, &[256])?;
//! // SAFETY: `allocation` owns 1024 bytes at `address` on that device.
//! let tensor = unsafe { TensorPtr::from_device_ptr(address, &geometry, stream, allocation) }?;
//! // Launch kernels on `stream.as_raw()?`, then let go. This does not wait for them.
//! drop(tensor);
//! # Ok::<(), rtorchptr::Error>(())
//! ```
//!
//! It is built on c10's device-generic interfaces and needs no CUDA toolkit. `docs/cuda.md` says
//! what is left to you, as it is for torch's own tensors.
//!
//! # Errors
//! With no GPU or driver, for a bad index, and in a forked child that cannot use CUDA, each call
//! gives [`Error::DeviceUnavailable`](crate::Error::DeviceUnavailable).

mod address;
mod capture;
#[cfg(feature = "python")]
pub(crate) mod check;
pub(crate) mod device_use;
pub(crate) mod driver;
mod events;
mod flights;
mod foreign;
pub(crate) mod order;
pub(crate) mod pending;
mod per_thread;
mod pinned;
mod poll;
mod ranges;
mod shared_pages;
mod stream;
mod trace;

pub use crate::ffi::stream::Stream;
pub use address::{device_ptr, device_ptr_mut};
pub use foreign::record_stream;
pub use pending::{pending_bytes, set_pending_limit};
pub use pinned::{PinError, Pinned, pinned_empty};
pub use stream::init;
pub use trace::{Listener, TraceEvent, TraceKind, trace};
