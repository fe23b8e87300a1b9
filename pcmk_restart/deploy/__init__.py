"""Manifests, and what a node owes when its files change."""
