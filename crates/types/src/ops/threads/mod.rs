//! Running a kernel's work on torch's own threads.
//!
//! Those spin for a while after each operator, so a pool of ours would have to fight them for the
//! cores. Using them instead also finds them awake, with the last operator's results in their caches.

mod pool;
mod rows;
mod split;
mod team;

pub use pool::parallel;
pub use rows::from_rows;
pub use split::OnTorchThreads;
