"""Evaluating Erlang expressions in this node's member of RabbitMQ."""

from __future__ import annotations

from ..base import Command, Inquiry, No, Unanswered

_PATIENCE = 100  # seconds
_UNAVAILABLE = 69  # rabbitmqctl's exit code for a member that it cannot reach


def evaluate(node: str | None, expressions: str) -> Inquiry[str | No]:
    """Return what the expressions print, or No if the member does not answer."""
    reply = yield Command(("rabbitmqctl", "eval", expressions)).within(_PATIENCE)
    if reply.timed_out:
        return No(f"the member on {node} did not answer within {_PATIENCE} s")
    # With the wrong Erlang cookie the exit code is the same, but the member is there.
    if reply.code == _UNAVAILABLE and "TCP connection succeeded" not in reply.output:
        return No(f"the member on {node} does not answer")
    if reply.code:
        raise Unanswered(f"rabbitmqctl exited with {reply.code} ({reply.first_line})")
    return reply.output


def binary(data: bytes) -> str:
    """Return an expression for these bytes. Nothing in them can be taken for code."""
    return f"<<{','.join(map(str, data))}>>"


def atom(text: str) -> str:
    return f"binary_to_atom({binary(text.encode())}, utf8)"
