//! The CPU allocator that torch calls.

#[cxx::bridge(namespace = "rtorchptr")]
mod bridge {}
