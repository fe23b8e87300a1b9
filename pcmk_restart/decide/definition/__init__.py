"""A change of definition: its record, the per-node overrides, and the hold."""
