"""The next step, its stages, and whether it is safe. No I/O and no clock."""
