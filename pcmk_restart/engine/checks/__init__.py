"""Whether a replica serves, the checks before a start, and the operator's hooks."""
