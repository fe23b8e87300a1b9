"""What each replica and resource is doing, and what blocks work on it."""
