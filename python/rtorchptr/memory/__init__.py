"""Seeing, capping and caching the memory of CPU tensors."""

__all__: list[str] = []
