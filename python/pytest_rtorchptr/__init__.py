"""The pytest plugin. It is outside the package, whose import brings in torch."""
