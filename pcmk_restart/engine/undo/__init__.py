"""Taking back a step that has failed or timed out."""
