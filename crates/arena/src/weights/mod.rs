//! One copy of a model's weights for all its readers, replaced whole.
//!
//! Each version is one memfd, sealed against writing, that readers map privately. The kernel does
//! the rest: nothing can tear, a reader's write copies one page, and the last reader frees it.
//!
//! A descriptor that waits in a socket would keep its version alive, so readers ask for one:
//!
//! | From | Packet | Meaning |
//! |---|---|---|
//! | Subscriber | Magic, protocol | Send the newest version, unless you have already |
//! | Publisher | Magic, protocol, number | That version's descriptor is attached, if there is one |
//! | Publisher | One byte | There is a newer one. It is said once for each request. |

mod file;
mod follow;
mod mapped;
mod protocol;
mod publisher;
mod serve;
mod subscriber;

pub use file::Version;
pub use mapped::VersionBytes;
pub use publisher::Publisher;
pub use subscriber::Subscriber;
