"""Memory that a device uses asynchronously."""

__all__: list[str] = []
