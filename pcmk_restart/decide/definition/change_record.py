"""The record of a definition on its way to the replicas: which have yet to prove it, and the way back."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...classify import outdated
from ...formats import Element, definition, ids, legacy, undo
from ...model import edits, records
from ...model.edits import Change
from ...model.records import DefinitionChange
from ...model.request import Request
from ...model.snapshot import Snapshot
from ...model.verdicts import End, overridable, refused
from ...reasons import Reason

_BAD_FOR_A_DEFINITION = (Reason.REPLICA_FAILED, Reason.UNHEALTHY, Reason.TIMEOUT, Reason.STOPPED)


class Past(NamedTuple):
    """The earlier definitions that are known. They have gaps where they had secrets."""

    good: Element | None = None  # the last that is known to work, while a newer one is on trial
    undo: Element | None = None  # the one before the last change that succeeded
    good_digest: str = ""  # by which `good` is recognised once its gaps are filled


def current(snapshot: Snapshot, name: str) -> Element:
    """Return the definition that the CIB has."""
    return definition.of(snapshot.known_cib.element(name))


def past(snapshot: Snapshot, name: str, present: Element | None = None) -> Past:
    """Return the way back from the present definition. There is none once the operator has set another.

    Give `present` to keep the operator's comments, which a snapshot lacks.
    """
    now = current(snapshot, name) if present is None else present
    if needs_converting(snapshot, name):
        is_unfinished = _has_outdated(snapshot, name) or snapshot.holder(name) == name
        text, key = stored_text(snapshot, name), definition.essence(now)
        good, before = legacy.earlier_definitions(text, key, is_unfinished=is_unfinished)
        return Past(good, before, "" if good is None else definition.digest(good))
    way_back = _way_back(snapshot.definition_change(name), definition.digest(now))
    return Past(
        undo.apply(now, way_back.get("good")),
        undo.apply(now, way_back.get("undo")),
        str(way_back.get("good_digest", "")),
    )


def good_definition(
    snapshot: Snapshot, name: str, present: Element, replaced: Mapping[str, Element]
) -> Element | None:
    """Return the last definition that is known to work, with its secrets if they can be had.

    They can if this run has `replaced` it, or if a replica that still runs on it has them in its overrides.
    """
    known = past(snapshot, name, present)
    if known.good is None or not undo.gaps(known.good):
        return known.good
    if known.good_digest in replaced:
        return replaced[known.good_digest]
    candidates = _filled_from_overrides(snapshot, name, known.good)
    return next((found for found in candidates if definition.digest(found) == known.good_digest), known.good)


def stored_text(snapshot: Snapshot, name: str) -> str | None:
    return snapshot.properties.get(records.change_id(name))


def needs_converting(snapshot: Snapshot, name: str) -> bool:
    """Whether an earlier release wrote the record, with whole definitions and their secrets in it."""
    return legacy.has_whole_definitions(stored_text(snapshot, name))


def converted(snapshot: Snapshot, name: str, private: Collection[str]) -> DefinitionChange:
    """Return the record of an earlier release in today's form."""
    way_back = _patches(past(snapshot, name), current(snapshot, name), private)
    return replace(snapshot.definition_change(name), way_back=way_back)


def begun(snapshot: Snapshot, name: str, new: Element, private: Collection[str]) -> DefinitionChange:
    """Return the record to store before `new` replaces the snapshot's definition."""
    record, known, old = snapshot.definition_change(name), past(snapshot, name), current(snapshot, name)
    is_unfinished = _has_outdated(snapshot, name)
    then = (
        known if is_unfinished and known.good is not None else Past(old, known.undo, definition.digest(old))
    )
    return DefinitionChange(
        running=record.running if is_unfinished else {},
        before=definition.digest(old),
        failed=record.failed,
        untried=sorted(snapshot.resources[name].hosts),
        # The run may die before it has written the new definition.
        way_back={**_patches(known, old, private), **_patches(then, new, private)},
    )


def reverting(
    snapshot: Snapshot, name: str, good: Element, private: Collection[str], *, has_failed: bool
) -> DefinitionChange:
    """Return the record to store before the good definition is written again."""
    record, known, now = snapshot.definition_change(name), past(snapshot, name), current(snapshot, name)
    return replace(
        record,
        before=definition.digest(now),
        failed=definition.digest(now) if has_failed else record.failed,
        way_back={**_patches(known, now, private), **_patches(Past(undo=known.undo), good, private)},
    )


def taking_back(snapshot: Snapshot, request: Request) -> Request:
    """Return the request that takes the present definition back from every replica that has it.

    It reaches beyond this request's hosts, since an earlier run may have brought that definition to others.
    """
    hosts = request.hosts
    if hosts:
        replicas = snapshot.resources[request.resource].replicas
        hosts = tuple(sorted({*hosts, *(each.host for each in replicas if each.host and not each.outdated)}))
    resource = snapshot.resources[request.resource]
    timeout = max(request.timeout(resource), resource.timeout)  # the operator's may be what has just run out
    options = replace(request.options, strategy="rolling", timeout=timeout)
    return replace(request, hosts=hosts, outdated=True, options=options)


def before_probes(snapshot: Snapshot, name: str, record: DefinitionChange) -> DefinitionChange:
    """Return the record with what each host runs, since Pacemaker will not know that after a probe.

    It has absent nodes too: one that is cut off keeps its container, and is probed when it returns.
    """
    resource = snapshot.resources[name]
    running = {**{node.name: record.before for node in resource.absent}, **record.running}
    for replica in resource.replicas:
        if replica.host and not (
            replica.host in running and outdated.is_known_by_probe(snapshot.known_cib, replica)
        ):
            running[replica.host] = record.before
    return replace(record, running=running)


def with_nothing_hidden(record: DefinitionChange) -> DefinitionChange:
    """Return the record for probes that turned out to hide no change: what was current still is."""
    return replace(
        record, running={host: ran for host, ran in record.running.items() if ran != record.before}
    )


def passed(snapshot: Snapshot, name: str, hosts: Collection[str]) -> Change:
    """Return the write that strikes off the hosts that were seen to work on the present definition."""
    record = snapshot.definition_change(name)
    if not (record.running or record.untried) or name not in snapshot.resources or snapshot.holder(name):
        return Change()
    waiting = _yet_to_pass(snapshot, name, hosts)
    running = {host: digest for host, digest in record.running.items() if host in waiting}
    untried = [host for host in record.untried if host in waiting]
    if running == record.running and untried == record.untried:
        return Change()
    digest = definition.digest(current(snapshot, name))
    record = replace(record, running=running, untried=untried)
    if record.failed == digest:  # it was tried again, and works now
        record = replace(record, failed="")
    if not running and not untried:
        way_back = _way_back(record, digest)
        patch = way_back.get("good", way_back.get("undo"))
        record = replace(record, before="", way_back={} if patch is None else {digest: {"undo": patch}})
    return store(snapshot, name, record)


def is_to_blame(
    before: Snapshot, now: Snapshot, name: str, hosts: Collection[str], end: End, *, has_stopped: bool
) -> bool:
    """Whether a step that was the first trial of a new definition on its host has ended badly for it."""
    resource, record = now.resources.get(name), before.definition_change(name)
    if resource is None or end.reason not in _BAD_FOR_A_DEFINITION:
        return False
    replicas = resource.on(hosts)
    if not has_stopped and any(replica.failed or replica.failures or replica.busy for replica in replicas):
        return False  # it has failed, or hangs, on the definition that it had
    if {*hosts}.isdisjoint({*record.running, *record.untried}):
        return False
    good = past(now, name).good
    return good is not None and definition.differ(good, current(now, name))


def store(snapshot: Snapshot, name: str, record: DefinitionChange) -> Change:
    """Return the write that stores the record, which is empty if it is stored already."""
    if snapshot.definition_change(name) == record and not needs_converting(snapshot, name):
        return Change()
    return Change(put=(edits.record(records.change_id(name), record),))


def known_bad(name: str) -> End:
    return refused(
        Reason.DEFINITION_FAILED,
        f"A replica of {name} has failed on this very definition before.",
        "Correct it.",
        overridable(Reason.DEFINITION_FAILED, "try it on one replica again"),
    )


def needs_secret(name: str, gaps: Collection[undo.Gap]) -> End:
    """Return the refusal to go back to a definition whose secrets were not stored."""
    names = ", ".join(dict.fromkeys(gap.name for gap in gaps))
    message = f"The earlier value of {names} may be a secret, so it was not stored."
    if any(gap.attribute == "run-command" or gap.element.xpath("../rule") for gap in gaps):
        return refused(Reason.NEEDS_SECRET, message, "Put it back the way that it was changed.")
    given = (f"{gap.name}=VALUE" if gap.primitive else "--container-options OPTIONS" for gap in gaps)
    target = next((gap.primitive for gap in gaps if gap.primitive), name)
    return refused(
        Reason.NEEDS_SECRET, message, f"Give it: pcmk-restart update {target} --rollback {' '.join(given)}"
    )


def _has_outdated(snapshot: Snapshot, name: str) -> bool:
    return any(replica.outdated for replica in snapshot.resources[name].replicas)


def _yet_to_pass(snapshot: Snapshot, name: str, passed_hosts: Collection[str]) -> set[str | None]:
    resource = snapshot.resources[name]
    waiting: set[str | None] = {*snapshot.unprobed(name)}
    for replica in resource.replicas:
        if replica.host not in passed_hosts or replica.outdated or not replica.ready:
            waiting.add(replica.site)
    if not resource.single:
        waiting.update(node.name for node in resource.absent)
    return waiting


def _way_back(record: DefinitionChange, digest: str) -> dict[str, Any]:
    found = record.way_back.get(digest)
    return found if isinstance(found, dict) else {}


def _patches(known: Past, present: Element, private: Collection[str]) -> dict[str, Any]:
    """Return the entry of a record's `way_back` that leads from `present` to these definitions."""
    entry: dict[str, Any] = {}
    if known.good is not None:
        entry.update(good=undo.patch(present, known.good, private), good_digest=known.good_digest)
    if known.undo is not None:
        entry.update(undo=undo.patch(present, known.undo, private))
    return {definition.digest(present): entry} if entry else {}


def _filled_from_overrides(snapshot: Snapshot, name: str, with_gaps: Element) -> Iterator[Element]:
    """Yield the good definition once for each host, with that host's old values in its gaps."""
    for node in snapshot.hosts:
        good = copy.deepcopy(with_gaps)
        for gap in undo.gaps(good):
            own = ids.of(ids.OLD, name, node.name, gap.primitive)
            old_values = ".//instance_attributes[@id=$own]/nvpair[@name=$name]/@value"
            for value in snapshot.known_cib.element(name).xpath(old_values, own=own, name=gap.name):
                gap.element.set(gap.attribute, value)
        yield good
