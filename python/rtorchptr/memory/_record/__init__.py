"""What a tracker has seen, and what the process has resident."""
