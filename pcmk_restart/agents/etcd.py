"""podman-etcd: a member leaves etcd when it stops, and comes back as a learner, which has no vote."""

from __future__ import annotations

from ..model.snapshot import Replica
from ..reasons import Reason
from .base import Agent, Disruption, Guard, Setup, majority_guard


class PodmanEtcd(Agent):
    pacemaker_is_enough = True  # the agent keeps the members' standing in two cluster properties

    def lag(self, replica: Replica, setup: Setup) -> str:
        if setup.cluster_property("learner_node") == replica.host:
            return "is still a learner"
        if setup.cluster_property("standalone_node") not in ("", replica.host):
            return "is not a voting member"
        return ""

    def guard_against(self, disruption: Disruption) -> Guard | None:
        setup = disruption.setup
        running = [replica for replica in disruption.resource.replicas if replica.host]
        voters = [replica.host or "" for replica in running if not self.lag(replica, setup)]
        taken = {replica.host for replica in disruption.taken}
        if len(voters) == 1 and voters[0] in taken and len(running) > 1:
            return Guard(
                Reason.WOULD_LOSE_MAJORITY,
                f"{voters[0]} has the only voting member of {disruption.resource.id}.",
                ("Wait until the agent has promoted the learner, and cleared the property standalone_node.",),
            )
        return majority_guard(disruption, "etcd")
