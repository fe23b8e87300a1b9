"""TripleO's scripts, as requests to the engine."""
