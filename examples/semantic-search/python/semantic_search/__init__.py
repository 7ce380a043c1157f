"""Semantic search as a Rust and Python service. Run it with `python -m semantic_search`."""
