"""DRBD: a peer is a good copy only when its disk is up to date."""

from __future__ import annotations

import re

from .base import YES, Agent, Answer, Case, Inquiry, No, Unanswered, output_of


class Drbd(Agent):
    runs = "drbdsetup, for whether each disk is up to date"
    pacemaker_is_enough = True  # DRBD itself refuses to promote a node that cannot reach good data

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        status = yield from output_of("drbdsetup", "status", case.parameters.get("drbd_resource", ""))
        # This node's part comes first. Each peer's begins with its name, which DRBD 8 gives as "peer".
        own, *rest = re.split(r"^  (\S+) (?=role:|connection:|node-id:)", status, flags=re.MULTILINE)
        if "disk:" not in own:
            raise Unanswered("drbdsetup did not tell the state of the disks")
        peers = {name.partition(".")[0]: part for name, part in zip(rest[::2], rest[1::2])}
        for replica in case.replicas:
            host = replica.host or ""
            part = own if host == case.local else peers.get(host.partition(".")[0], peers.get("peer"))
            if part is None:
                raise Unanswered(f"drbdsetup lists no peer named {host}")
            states = set(re.findall(r"disk:(\w+)", part))
            if states != {"UpToDate"} and "client:yes" not in part:
                state = min(states - {"UpToDate"}, default="not connected")
                return No(f"the disk on {host} is {state}", is_catching_up="replication:Sync" in status)
        return YES
