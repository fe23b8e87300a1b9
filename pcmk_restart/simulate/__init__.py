"""Copies of the CIB, played forward by Pacemaker's own scheduler."""
