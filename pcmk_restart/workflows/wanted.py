"""The definition that the operator asks for: checked changes to the present one, or the way back from it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from ..decide.definition import change_record, overrides
from ..engine.definition import definitions
from ..engine.session import Session
from ..errors import InputError, Refusal
from ..formats import Element, definition, secrets, undo
from ..formats.crm_mon import base_name
from ..formats.definition import BundleSpec
from ..model import names
from ..model.snapshot import Resource
from ..model.verdicts import sentences
from ..reasons import Reason

Given = Iterable[tuple[str, str, "str | None"]]  # the resource as it was named, a name, and a value or None
_KNOWN_TO_ALL_AGENTS = re.compile(r"trace_(ra|file|dir)|pcmk_\w+|OCF_CHECK_LEVEL")
_META_ATTRIBUTES = re.compile(
    r"resource-stickiness|target-role|is-managed|maintenance|priority|critical|requires|migration-threshold|"
    r"failure-timeout|multiple-active|allow-(migrate|unhealthy-nodes)|container-attribute-target|remote-[a-z-]+|"
    r"(clone|promoted|master)-(node-)?(max|min)|promotable|notify|interleave|ordered|globally-unique"
)


def parameters(session: Session, given: Given) -> dict[tuple[str, str], str | None]:
    """Return the values by primitive and name. Raise InputError for a new name that the agent lacks."""
    snapshot, found = session.snapshot, {}
    for named, name, value in given:
        resource = names.owner(snapshot, named)
        primitive = _primitive(resource, named)
        if not snapshot.known_cib.element(primitive).xpath(
            "instance_attributes/nvpair[@name=$name]", name=name
        ):
            _require_known(session, resource, primitive, name)
        found[primitive, name] = value
    return found


def changed(session: Session, name: str, old: Element, spec: BundleSpec | None, given: Given) -> Element:
    """Return `old` with the changes. Raise Refusal for a parameter that is not ours to set."""
    snapshot, values = session.snapshot, parameters(session, given)
    new = definition.changed(old, spec, values)
    for (primitive, parameter), value in values.items():
        present = snapshot.known_cib.parameters(primitive, session.local or "").get(parameter)
        if present == secrets.IN_CIBSECRET != value:
            raise Refusal(
                Reason.BAD_DEFINITION,
                f"{parameter} of {primitive} is kept out of the CIB by cibsecret. Change it with: "
                f"cibsecret set {primitive} {parameter} VALUE. Then: pcmk-restart restart {name}",
            )
        if overrides.is_set_elsewhere(
            snapshot.known_cib, snapshot.resources[name], new, primitive, parameter
        ):
            raise Refusal(
                Reason.BAD_DEFINITION,
                f"{parameter} of {primitive} is also set by a rule, a shared set, a template or a parent, so "
                "changing its own value would not do. Change it in a saved CIB, and use push.",
            )
    return new


def rolled_back(session: Session, name: str, spec: BundleSpec | None, given: Given) -> Element:
    """Return the definition to roll back to. `spec` and `given` supply the secrets that were not stored."""
    snapshot = session.snapshot
    present = definitions.current(session, name)
    earlier = change_record.good_definition(snapshot, name, present, session.replaced)
    if earlier is None:
        earlier = change_record.past(snapshot, name, present).undo
    if earlier is None:
        raise Refusal(
            Reason.NO_ROLLBACK,
            f"No earlier definition of {name} is known: it has had no update, or has been changed by other "
            "means since.",
        )
    filled = changed(session, name, earlier, spec, given)
    given_values = definition.fields(filled).items() ^ definition.fields(earlier).items()
    asked_for = {label for label, value in definition.fields(earlier).items() if undo.has_gap(value)}
    if any(label not in asked_for for label, _ in given_values):
        raise InputError(
            Reason.BAD_USAGE, "A rollback takes no other change than the secrets that it asks for."
        )
    if gaps := undo.gaps(filled):
        end = change_record.needs_secret(name, gaps)
        raise Refusal(Reason.NEEDS_SECRET, sentences(end.message, *map(str, end.advice)))
    return filled


def _primitive(resource: Resource, named: str) -> str:
    if base_name(named) in resource.members:
        return base_name(named)
    if len(resource.members) == 1:
        return resource.members[0]
    advice = (
        f"Name one of {', '.join(resource.members)}."
        if resource.members
        else "Change the bundle's container options instead."
    )
    raise InputError(Reason.BAD_USAGE, f"{named} has no parameters of its own. {advice}")


def _require_known(session: Session, resource: Resource, primitive: str, name: str) -> None:
    agent = next(part.agent for part in resource.parts if part.name == primitive)
    known = definitions.agent_parameters(session, resource, agent)
    if not (known and name in known.names) and _is_meta_attribute(session, resource, name):
        command = ["crm_resource", "--meta", f"--resource={primitive}", f"--set-parameter={name}"]
        raise InputError(
            Reason.UNKNOWN_PARAMETER,
            f"{name} is a meta attribute of Pacemaker's, not a parameter of {agent}, and there is nothing to "
            f"roll. Set it with: {shlex.join(command)} --parameter-value=VALUE",
        )
    if known is None:
        warning = f"The names were not checked: {agent} does not describe itself on this node."
        session.reporter.say(resource.id, warning, kind="warning")
    elif name not in known.names and not _KNOWN_TO_ALL_AGENTS.fullmatch(name):
        import difflib

        near = difflib.get_close_matches(name[:100], known.names, n=1, cutoff=0.4)
        hint = f"Did you mean {near[0]}?" if near else f"It has {', '.join(known.names) or 'none'}."
        raise InputError(Reason.UNKNOWN_PARAMETER, f"{agent} has no parameter named {name!r}. {hint}")


def _is_meta_attribute(session: Session, resource: Resource, name: str) -> bool:
    configured = session.snapshot.known_cib.resources.get(resource.id)
    is_set = configured is not None and any(part.value(name) is not None for part in configured.walk())
    return is_set or _META_ATTRIBUTES.fullmatch(name) is not None
