"""lab/chaos: restarts under injected faults, and their judge. See docs/dev/chaos.md."""
