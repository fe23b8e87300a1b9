"""DRBD: a peer is a good copy only when its disk is up to date."""

from __future__ import annotations

import re

from .base import YES, Agent, Answer, Case, Inquiry, No, Unanswered, output_of


class Drbd(Agent):
    types = ("drbd",)
    runs = "drbdsetup, for whether each disk is up to date"

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        if not case.replicas:
            return YES
        answer = yield from output_of("drbdsetup", "status", case.parameters.get("drbd_resource", ""))
        # This node's part comes first. Each peer's begins with its name, which DRBD 8 gives as "peer".
        own, *rest = re.split(r"^  (\S+) (?=role:|connection:|node-id:)", answer, flags=re.MULTILINE)
        if "disk:" not in own:
            raise Unanswered("drbdsetup did not tell the state of the disks")
        peers = {name.partition(".")[0]: part for name, part in zip(rest[::2], rest[1::2])}
        for host in (replica.host or "" for replica in case.replicas):
            part = own if host == case.local else peers.get(host.partition(".")[0], peers.get("peer"))
            if part is None:
                raise Unanswered(f"drbdsetup lists no peer named {host}")
            states = set(re.findall(r"disk:(\w+)", part))
            if states != {"UpToDate"} and "client:yes" not in part:
                state = min(states - {"UpToDate"}, default="not connected")
                return No(f"the disk on {host} is {state}")
        return YES
