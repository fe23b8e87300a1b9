"""Snapshots, requests, records and edits, as frozen values."""
