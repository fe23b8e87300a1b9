"""The record of a definition on its way to the replicas: who has yet to prove it, and the way back."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from ..formats import definition, ids, packing
from ..model import edits, records
from ..model.edits import Change
from ..model.records import Rollover
from ..model.snapshot import Snapshot
from ..model.verdicts import End
from ..reasons import Outcome, Reason

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Past(NamedTuple):
    good: Element | None  # the last definition that is known to work, while a newer one is on trial
    undo: Element | None  # the one before the last change that succeeded


def current(snapshot: Snapshot, name: str) -> Element:
    assert snapshot.cib
    return definition.of(snapshot.cib.element(name))


def past(snapshot: Snapshot, name: str) -> Past:
    """It is sealed with the definition that we wrote. Once the operator sets another, there is no past."""
    record, now = snapshot.rollover(name), current(snapshot, name)
    for sealed in record.sealed.split():
        if data := packing.unseal(sealed, definition.essence(now)):
            good, _, undo = data.partition(b"\0")
            return Past(definition.load(good), definition.load(undo))
    is_unfinished = _outdated(snapshot, name) or snapshot.edits(name, ids.HOLD)
    return Past(definition.load(packing.unpack(record.previous)) if is_unfinished else None, None)


def begun(snapshot: Snapshot, name: str, old: Element, known: Past, target: Element) -> Rollover:
    """To be stored before `target` is written."""
    record, is_unfinished = snapshot.rollover(name), bool(_outdated(snapshot, name))
    good = known.good if is_unfinished and known.good is not None else old
    return Rollover(
        running=record.running if is_unfinished else {},
        before=definition.digest(old),
        failed=record.failed,
        # Until the target is written, it is the present definition that must open the past.
        sealed=f"{_seal(Past(good, known.undo), target)} {_seal(known, old)}",
        untried=sorted(snapshot.resources[name].hosts),
    )


def reverting(snapshot: Snapshot, name: str) -> Rollover:
    """To be stored before the good definition is written again."""
    known = past(snapshot, name)
    assert known.good is not None
    record, now = snapshot.rollover(name), current(snapshot, name)
    return Rollover(
        running=record.running,
        before=record.before if snapshot.edits(name, ids.HOLD) else definition.digest(now),
        failed=definition.digest(now),
        sealed=f"{_seal(Past(None, known.undo), known.good)} {_seal(known, now)}",
        untried=record.untried,
    )


def passed(snapshot: Snapshot, name: str, hosts: Collection[str]) -> Change:
    """Strike off the hosts whose replica has been seen to work on the present definition."""
    record, resource = snapshot.rollover(name), snapshot.resources.get(name)
    if not resource or not (record.running or record.untried) or snapshot.edits(name, ids.HOLD):
        return Change()
    waiting = {
        each.host for each in resource.replicas if each.host not in hosts or each.outdated or not each.ready
    }
    waiting |= {node.name for node in resource.absent if not resource.single}
    waiting |= {each.site for each in resource.replicas if not each.ready}
    waiting |= snapshot.unprobed(name)
    running = {host: digest for host, digest in record.running.items() if host in waiting}
    untried = [host for host in record.untried if host in waiting]
    if (running, untried) == (record.running, record.untried):
        return Change()
    now, known = current(snapshot, name), past(snapshot, name)
    record = replace(record, running=running, untried=untried)
    if record.failed == definition.digest(now):  # it was forced, and works now
        record = replace(record, failed="")
    if not running and not untried:
        undo = known.undo if known.good is None else known.good
        record = replace(record, previous="", sealed="" if undo is None else _seal(Past(None, undo), now))
    return store(snapshot, name, record)


def is_to_blame(
    before: Snapshot, now: Snapshot, name: str, hosts: Collection[str], end: End, *, has_stopped: bool
) -> bool:
    """Whether a step that was the first proof of a new definition on its host has ended badly for it."""
    resource, record = now.resources.get(name), before.rollover(name)
    if resource is None or end.reason not in (
        Reason.REPLICA_FAILED,
        Reason.UNHEALTHY,
        Reason.TIMEOUT,
        Reason.STOPPED,
    ):
        return False
    if not has_stopped and any(each.failed or each.failures for each in resource.on(hosts)):
        return False  # it has failed on the definition that it had
    if end.outcome is Outcome.TIMEOUT and (
        now.unsettled or any(replica.busy for replica in resource.on(hosts))
    ):
        return False
    good = past(now, name).good if {*hosts} & {*record.running, *record.untried} else None
    return good is not None and bool(definition.diff(good, current(now, name)))


def store(snapshot: Snapshot, name: str, record: Rollover) -> Change:
    """Nothing if it is stored already."""
    return Change(
        put=(edits.record(records.rollover_id(name), record),) * (snapshot.rollover(name) != record)
    )


def _outdated(snapshot: Snapshot, name: str) -> list[str | None]:
    return [replica.host for replica in snapshot.resources[name].replicas if replica.outdated]


def _seal(known: Past, key: Element) -> str:
    data = b"\0".join(b"" if each is None else definition.dump(each) for each in known)
    return packing.seal(data, definition.essence(key))
