"""What to ask a service before its start, and how to read the answer."""
