//! Seeing, capping and caching the memory of CPU tensors.
