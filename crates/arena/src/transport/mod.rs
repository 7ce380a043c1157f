//! Items, and the queues and connections that carry them.

pub(crate) mod compact_strides;
pub(crate) mod connection;
mod convoy;
pub(crate) mod listener;
pub(crate) mod message;
pub(crate) mod outgoing;
pub(crate) mod packing;
pub(crate) mod pending_clients;
pub(crate) mod queue;
pub(crate) mod receive;
pub(crate) mod route;
pub(crate) mod send;
pub(crate) mod socket;
pub(crate) mod socket_path;
pub(crate) mod tensor;
pub(crate) mod wire;
