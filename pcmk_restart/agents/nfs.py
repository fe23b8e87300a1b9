"""The kernel's NFS server. After a start it refuses NFSv4 opens, while clients reclaim their locks."""

from __future__ import annotations

from ..model.snapshot import Replica
from . import base
from .base import YES, Agent, Answer, Case, Disruption, Guard, Inquiry, No, Reading, Unanswered

_GRACE = 90  # seconds, unless nfs.conf says otherwise


class NfsServer(Agent):
    runs = "the kernel's word on whether the NFSv4 grace period has ended"
    reads_each_replica = True
    warm_up = _GRACE + 30.0

    def guard_against(self, disruption: Disruption) -> Guard | None:
        if not disruption.taken:
            return None
        return Guard(
            None,
            f"After {disruption.resource.id} has started, NFSv4 clients cannot open files until its grace "
            f"period ends, which usually takes up to {_GRACE} s. The run waits for that.",
        )

    def read(self, case: Case, replica: Replica) -> Inquiry[Reading | No]:
        if replica.host != case.local:
            raise Unanswered(f"only {replica.host} itself shows the grace period")
        return {"grace_has_ended": (yield from base.output_of("cat", "/proc/fs/nfsd/v4_end_grace")).strip()}

    def is_ready(self, case: Case) -> Inquiry[Answer]:
        return base.ask_all(case.replicas, _has_left_grace)


def _has_left_grace(replica: Replica) -> Inquiry[Answer]:
    reading = yield from base.reading_of(replica)
    if isinstance(reading, No):
        return reading
    if reading.get("grace_has_ended") == "N":
        return No(f"the NFS server on {replica.host} is in its grace period", is_catching_up=True)
    return YES
