"""The commands of each kind of round, in their order."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lab.campaign.draws import Draw
from lab.campaign.evidence import Change

MANIFEST = "/etc/chaos.yaml"
FILE = "/root/chaos.xml"
SOURCE = "/etc/ssl"  # of each new mount


class Command(NamedTuple):
    node: str
    words: tuple[str, ...]


@dataclass(frozen=True)
class Script:
    struck: Sequence[Command]  # side by side, under the fault
    rival: Command
    opening: Sequence[Command] = ()  # one by one, before the fault
    closing: Sequence[Command] = ()  # one by one, once the fault is healed
    again: Sequence[Command] = ()  # side by side, after `recover`
    change: Change | None = None
    manifest: str = ""  # for every node
    edit: Sequence[str] = ()  # the command that edits a saved CIB, on every node


def script(draw: Draw, host: str) -> Script:
    """`host` is where a group runs."""
    if draw.play == "drain":
        return _drain(draw, host if draw.shape.members else draw.drained)
    if draw.play in ("restart", "switchover"):
        words = draw.play, draw.shape.name
        return Script([Command(draw.node, words)], Command(draw.rival, words))
    return _change(draw)


def _change(draw: Draw) -> Script:
    # In a group, the member that has one before it and one after.
    name = draw.shape.members[1] if draw.shape.members else draw.shape.name
    setting: dict[str, object]
    if name.endswith("-bundle"):
        change = Change(name, mount=f"/etc/round-{draw.number}")
        update = ["--mount", f"{SOURCE}:{change.mount}:ro"]
        mapping = f'id="round-{draw.number}" source-dir="{SOURCE}" target-dir="{change.mount}" options="ro"'
        xml = f'<bundle id="{name}"><storage><storage-mapping {mapping}/></storage></bundle>'
        edit = ["cibadmin", "--modify", "--xml-text", xml]
        setting = {"bundle": {"mounts": [{"source": SOURCE, "target": change.mount, "options": "ro"}]}}
    else:
        change = Change(name, edition=str(draw.number))
        update = [f"edition={change.edition}"]
        edit = ["crm_resource", "-r", name.removesuffix("-clone"), "-p", "edition", "-v", change.edition]
        setting = {"parameters": {"edition": draw.number}}
    if draw.play == "update":
        words = "update", name, *update
        return Script([Command(draw.node, words)], Command(draw.rival, words), change=change)
    if draw.play == "push":
        push = Command(draw.node, ("push", FILE))
        return Script([push], push._replace(node=draw.rival), again=[push], change=change, edit=edit)
    # Without --strict, exit 0 could also mean that the service was skipped.
    words = "apply", "--strict", MANIFEST
    everywhere = [Command(node, words) for node in draw.deck.nodes]
    manifest = json.dumps({"services": [{"name": "chaos", "resource": name, **setting}]})
    return Script(everywhere, Command(draw.rival, words), again=everywhere, change=change, manifest=manifest)


def _drain(draw: Draw, node: str) -> Script:
    drain, undrain = (Command(draw.node, (verb, node)) for verb in ("drain", "undrain"))
    if draw.in_undrain:
        return Script([undrain], undrain._replace(node=draw.rival), opening=[drain], closing=[undrain])
    other = draw.deck.nodes[draw.deck.nodes.index(node) - 1]
    closing = [undrain, Command(draw.node, ("undrain", other))] if draw.fault == "rival" else [undrain]
    return Script([drain], Command(draw.rival, ("drain", other)), closing=closing)
