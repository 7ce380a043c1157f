"""Semantic search as a Rust and Python service. Run it with `python -m semantic_search`."""

# This loads libtorch, which is how the native module finds it.
import torch as _torch  # noqa: F401
