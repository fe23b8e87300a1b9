"""pcmk-restart beside pcs, on the lab. docs/benchmarks.md has the method."""
