"""One copy of a model's weights for all its workers."""
