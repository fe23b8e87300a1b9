"""Redis: a replica serves once its link to the primary is up."""

from __future__ import annotations

from .base import YES, Agent, Answer, Case, Inquiry, No, Unanswered, output_of


class Redis(Agent):
    types = ("redis",)
    runs = "redis-cli, for whether each replica's link to the primary is up"

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        client, port = case.parameters.get("client_bin", "redis-cli"), case.parameters.get("port", "6379")
        for replica in case.replicas if case.resource.primaries else ():
            lines = (
                yield from output_of(client, "-h", replica.host or "", "-p", port, "info", "replication")
            ).split()
            if "role:master" not in lines and "role:slave" not in lines:
                raise Unanswered(f"redis-cli was not let in on {replica.host}")
            if (
                "role:master" if replica in case.resource.primaries else "master_link_status:up"
            ) not in lines:
                return No(f"the replica on {replica.host} has no link to the primary")
        return YES
