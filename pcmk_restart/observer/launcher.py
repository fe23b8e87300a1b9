"""The resource that starts the observers. Pacemaker probes a new resource on every node, as root.

It is never started, and is deleted as soon as every node has been probed.
"""

from __future__ import annotations

from lxml import etree

from ..formats import Element
from ..model.edits import child
from ..model.snapshot import Snapshot
from . import questions

PROVIDER, TYPE = "pcmk-restart", "observer"
HAS_LAUNCHED = "7"  # "not running". A node without the agent answers "not installed"
_META = {"is-managed": "false", "target-role": "Stopped", "requires": "nothing"}


def fragment(run: str, asker: str, proposal: str, *, is_needed_here: bool) -> Element:
    """A proposal may name paths, so it comes by the CIB, where only those who can change resources write."""
    name, root = questions.launcher_id(run), etree.Element("configuration")
    agent = {"class": "ocf", "provider": PROVIDER, "type": TYPE}
    primitive = child(child(root, "resources"), "primitive", name, **agent)
    given = {"asker": asker, "proposal": proposal, "not_on": "" if is_needed_here else asker}
    parameters = {key: value for key, value in given.items() if value}
    for tag, pairs in (("instance_attributes", parameters), ("meta_attributes", _META)):
        holder = child(primitive, tag, f"{name}-{tag}")
        for key, value in pairs.items():
            child(holder, "nvpair", f"{name}-{key}", name=key, value=value)
    return root


def xpath(run: str) -> str:
    """Return its place below <configuration>."""
    return f"resources/primitive[@id='{questions.launcher_id(run)}']"


def is_configured(snapshot: Snapshot, run: str) -> bool:
    return questions.launcher_id(run) in snapshot.known_cib.facts.by_id


def probes(snapshot: Snapshot, run: str) -> dict[str, str]:
    """Return the exit code of each node's probe that has ended."""
    ended = "status/node_state//lrm_resource[@id=$id]/lrm_rsc_op[@op-status!='-1']"
    entries = snapshot.known_cib.root.xpath(ended, id=questions.launcher_id(run))
    return {"".join(each.xpath("ancestor::node_state/@uname")): each.get("rc-code") for each in entries}
