"""Restart Pacemaker resources one replica at a time, without an outage."""

__version__ = "0.3.0"
