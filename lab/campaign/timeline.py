"""A round's evidence in the order of time, for whoever has to find out what went wrong."""

from __future__ import annotations

import time

from lab.campaign.evidence import Evidence


def timeline(evidence: Evidence) -> str:
    began = evidence.runs[0].began
    events = [
        (evidence.struck, f"FAULT {evidence.fault} {evidence.victim or ''}"),
        (evidence.reconnected, "reconnected"),
        (evidence.healed, "healed"),
        (evidence.over, "the fault excuses nothing from here on"),
    ]
    for run in evidence.runs:
        events += [
            (run.began, f"{run.title} begins: {' '.join(run.words)}"),
            (run.ended, f"{run.title}: {run.code}"),
        ]
        events += [(order.time, f"{run.title} orders {order.host} down") for order in run.orders]
    for before, view in zip([None, *evidence.views], evidence.views):
        if before is None or (before.hosts, before.standby) != (view.hosts, view.standby):
            standby = "".join(f"; {node} in standby" for node in sorted(view.standby))
            events.append((view.time, f"crm_mon shows healthy: {' '.join(sorted(view.hosts))}{standby}"))
    for seen in evidence.sightings:
        events.append((seen.time, f"the address is on: {' '.join(sorted(seen.hosts))}"))
    for e in evidence.journal:
        state = ("serving" if e.serving else "down", e.edition and f"edition {e.edition}", *e.mounts)
        events.append(
            (e.time, f"  {e.node} {e.resource} {e.action} {e.phase}: {', '.join(filter(None, state))}")
        )
    return "".join(
        f"{time.strftime('%H:%M:%S', time.gmtime(when))} {when - began:7.2f}  {text}\n"
        for when, text in sorted(events)
        if began - 1 <= when <= evidence.end
    )
