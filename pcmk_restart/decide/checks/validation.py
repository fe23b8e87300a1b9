"""What to ask an agent's `validate-all` before a start, and when its "no" can be believed.

An agent can fail its validation for reasons that a start would not meet. So it is asked only where the
resource runs or has failed, and a "no" counts only if something explains it: the values are new and the
running ones pass, or a file that it needs has gone or changed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePosixPath

from lxml import etree

from ...formats import Element, definition, secrets
from ...formats.configured import Configured
from ...formats.crm_mon import base_name
from ...model.snapshot import Replica, Resource, Snapshot

_COMPLAINT = re.compile(r"(?:^ocf-exit-reason:|\bERROR: )(.+)", re.MULTILINE)
_PATH = re.compile(r"(?<![\w/:.])/[\w.@+/-]*\w")
_TRACING = ("trace_ra", "trace_file", "trace_dir")  # a trace would print every value
_LONGEST_COMPLAINT = 300  # characters


class Rejection(IntEnum):
    """The OCF exit codes that reject values. A generic error may only mean that nothing runs on them yet."""

    INVALID_PARAMETER = 2
    INSUFFICIENT_PRIVILEGES = 4
    NOT_INSTALLED = 5
    NOT_CONFIGURED = 6

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def may_concern_a_file(self) -> bool:
        """Whether it can mean that. An agent without `validate-all` may answer "invalid parameter"."""
        return self in (Rejection.NOT_INSTALLED, Rejection.NOT_CONFIGURED)


@dataclass(frozen=True)
class Start:
    """The next start of one primitive on this node."""

    primitive: str
    agent: str
    values: Mapping[str, str]  # the parameters that it will get
    running_values: Mapping[str, str]
    clone_meta: Mapping[str, str] | None  # None if it is not cloned
    last_action: float  # when Pacemaker last acted on it here, in epoch seconds

    @property
    def validation_writes(self) -> bool:
        """Whether its agent is known to change files as it validates, as pgsql edits postgresql.conf."""
        return self.agent.rpartition(":")[2] in ("pgsql", "slapd", "LVM-activate")

    @property
    def has_new_values(self) -> bool:
        return self.values != self.running_values


def rejection(code: int) -> Rejection | None:
    """Return what this exit code of a validation rejects the values as, if it does."""
    return next((known for known in Rejection if known == code), None)


def starts(
    snapshot: Snapshot, resource: Resource, replica: Replica, target: Element, member: str | None
) -> Iterator[Start]:
    """Yield the starts that a restart of the replica on the definition `target` takes, from `member` on.

    It leaves out those that cannot be judged beforehand. A member that has not run here may need files from
    the members before it, and so may one that follows a member with new values.
    """
    cib, node = snapshot.known_cib, replica.guest or replica.site or ""
    present = {part.name for part in resource.parts if node in part.nodes}
    present |= {base_name(failure.resource) for failure in replica.failures if failure.node == node}
    configured = {primitive.id: primitive for primitive in cib.resources[resource.id].walk()}
    primitives = {primitive.get("id", ""): primitive for primitive in target.iter("primitive")}
    names = list(primitives)
    for name in names[names.index(member) if member in primitives else 0 :]:
        if name not in present or name not in configured:
            return
        last = snapshot.history(name).get(node)
        start = Start(
            primitive=name,
            agent=configured[name].agent,
            values=cib.parameters(primitives[name], node),
            running_values=cib.parameters(name, node),
            clone_meta=_clone_meta(resource, configured[name]),
            last_action=last.began if last else 0,
        )
        yield start
        if start.has_new_values:
            return


def keeps_container(old: Element, new: Element) -> bool:
    """Return whether two definitions of a bundle give its containers the same mounts, options and command."""
    return _container_fields(old) == _container_fields(new)


def as_cib(start: Start, values: Mapping[str, str]) -> bytes:
    """Return a CIB that holds this primitive alone, for `crm_resource --validate`.

    On the cluster's own CIB, that command refuses what is in a bundle, and applies no rule about nodes.
    """
    root = etree.XML(
        '<cib validate-with="pacemaker-3.0" admin_epoch="0" epoch="1" num_updates="0"><configuration>'
        "<crm_config/><nodes/><resources/><constraints/></configuration><status/></cib>"
    )
    parent = root[0][2]
    if start.clone_meta is not None:
        parent = etree.SubElement(parent, "clone", id=f"{start.primitive}-clone")
        _add_pairs(parent, "meta_attributes", start.clone_meta)
    standard, provider, agent = start.agent.split(":", 2)
    attributes = {"id": start.primitive, "class": standard, "provider": provider, "type": agent}
    untraced = {name: value for name, value in values.items() if name not in _TRACING}
    _add_pairs(etree.SubElement(parent, "primitive", attributes), "instance_attributes", untraced)
    return etree.tostring(root)


def complaint(start: Start, output: str, private: Collection[str]) -> str:
    """Return the agent's reason in a validation's output, without any value that could be a secret."""
    reasons = _complaints(output)
    if not reasons or secrets.IN_CIBSECRET in start.values.values():
        return ""
    hidden = (
        value for name, value in start.values.items() if secrets.is_secret_parameter(name, value, private)
    )
    return secrets.scrubbed(reasons[-1], hidden).strip().rstrip(".")[:_LONGEST_COMPLAINT]


def files_named_in(output: str) -> set[str]:
    """Return the files that an agent's complaints name, other than the agent itself."""
    paths = _PATH.findall("\n".join(_complaints(output)))
    return {path for path in paths if "/resource.d/" not in path}


def files_among_values(start: Start) -> set[str]:
    return {value for value in start.values.values() if _PATH.fullmatch(value)}


def replaced_files(start: Start) -> set[str]:
    """Return the files of the running values for which the start gets other values."""
    replaced = (value for name, value in start.running_values.items() if start.values.get(name) != value)
    return set(filter(_PATH.fullmatch, replaced))


def is_mounted(path: str, targets: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(target) for target in targets)


def is_explained_by_files(start: Start, output: str, changed: Mapping[str, float | None]) -> bool:
    """Return whether a file that the start needs has gone, or one that the agent blames has changed.

    `changed` gives the time of each file's last change, or None for a file that is missing.
    """
    if None in changed.values():
        return True
    return any((changed.get(path) or 0) >= start.last_action for path in files_named_in(output))


def _complaints(output: str) -> list[str]:
    return _COMPLAINT.findall(output.replace(" >  stderr: ", ""))  # Pacemaker 2.0 begins each line so


def _clone_meta(resource: Resource, primitive: Configured) -> dict[str, str] | None:
    """Return the meta attributes that agents check, with those that only the scheduler would add."""
    if resource.kind != "clone" and not resource.is_bundle:
        return None
    meta = {"clone-max": str(len(resource.replicas)), "clone-node-max": "1", "notify": "false"}
    if resource.promoted_max:
        meta["promotable"] = "true"
        meta.update(dict.fromkeys(("promoted-max", "master-max"), str(resource.promoted_max)))
        meta.update(dict.fromkeys(("promoted-node-max", "master-node-max"), "1"))
    return {**meta, **{name: setting.value for name, setting in primitive.meta.items()}}


def _add_pairs(owner: Element, tag: str, values: Mapping[str, str]) -> None:
    holder = etree.SubElement(owner, tag, id=f"{owner.get('id')}-{tag}")
    for number, (name, value) in enumerate(values.items()):
        etree.SubElement(holder, "nvpair", id=f"{holder.get('id')}-{number}", name=name, value=value)


def _container_fields(bundle: Element) -> list[tuple[str, str, str]]:
    parts = [definition.engine(bundle), *bundle.iterfind("network"), *bundle.iterfind("storage/*")]
    return sorted(
        (str(part.tag), name, value)
        for part in parts
        for name, value in part.items()
        if name not in ("id", "image")
    )
