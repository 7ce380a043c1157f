"""`rtorchptr why`: a snapshot of another process."""
