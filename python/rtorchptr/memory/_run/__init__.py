"""`rtorchptr run`, and the processes that it follows."""
