"""Finding what keeps a tensor alive."""
