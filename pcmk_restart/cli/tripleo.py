"""The command lines of TripleO's scripts."""

from __future__ import annotations

import click


@click.group("tripleo")
def group() -> None:
    """Stand in for TripleO's restart scripts."""
