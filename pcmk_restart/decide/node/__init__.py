"""Draining a node and bringing it back: the standby, quorum, and what moves."""
