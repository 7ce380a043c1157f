//! Memory that a device uses asynchronously.
