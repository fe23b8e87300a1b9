"""Whether a step may begin, what it costs clients, and whether it has left something worse off."""
