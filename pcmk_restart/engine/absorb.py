"""Changes a bundle's definition without restarting anything, so that the replicas can then be rolled.

Under a hold, the containers are probed again, which makes Pacemaker believe that they already run the new
definition. Every stage can be read from the CIB, so any later run can finish what a killed one began.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from ..cib import Cib
from ..decide import forecast, gate
from ..errors import ClusterError
from ..formats import definition, ids
from ..formats.crm_mon import CONTAINER
from ..model import edits, records, verdicts
from ..model.records import Rollover
from ..model.request import Request
from ..model.snapshot import Resource, Snapshot, started_since_probe
from ..model.verdicts import End, Step, Wait, failed, refused
from ..results import Event, Result
from . import scheduler
from .lease import Lease
from .session import Session, Task, timed_out

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


def current(snapshot: Snapshot, bundle: str) -> Element:
    assert snapshot.cib
    return definition.of(snapshot.cib.element(bundle))


def validate(session: Session, bundle: str, target: Element) -> End | None:
    root = session.scheduler.copy()
    element = next(each for each in root.iter("bundle") if each.get("id") == bundle)
    for section in list(element.iterchildren(*definition.SECTIONS)):
        element.remove(section)
    element.extend(copy.deepcopy(section) for section in target)
    try:
        session.scheduler.actions(root)
    except ClusterError as error:
        if error.reason == "missing-tool":
            return None if not session.pacemaker.live else refused(error.reason, error.message)
        return refused(
            "bad-definition", f"Pacemaker does not accept the new definition of {bundle}. Check its fields."
        )
    return None


def hold(session: Session, lease: Lease, wanted: Callable[[], Element | End | None]) -> Task[End | None]:
    """Make the bundle and its dependents unmanaged. `wanted` is asked for the target once it is our turn."""
    name = lease.resource
    request = Request(name)
    timeout = _timeout(session.snapshot, name)

    def calm(snapshot: Snapshot) -> End | Wait | None:
        if verdict := lease.lost() or gate.hindrance(snapshot, request):
            return verdict
        planned = forecast.hosts(session.predictor(request)(None), name)
        return Wait("Pacemaker is acting on it") if planned or snapshot.in_flight(name) else None

    deadline = time.monotonic() + timeout
    while True:
        snapshot = session.snapshot
        assert snapshot.cib
        dependents = _dependents(snapshot.cib, name)
        if not lease.mine and (rival := lease.rival(dependents)):
            yield from lease.queue(rival)
            deadline = time.monotonic() + timeout
            continue
        verdict = (
            Wait("another run has a claim on its dependents") if lease.rival(dependents) else calm(snapshot)
        )
        if isinstance(verdict, Wait):
            if time.monotonic() > deadline:
                return timed_out(name, timeout, verdict)
            session.say(Event(name, f"waiting: {verdict.why}", kind="phase"))
            yield from session.pause(deadline)
            continue
        target = verdict or wanted()
        if isinstance(target, End):
            return target
        fragments = [*edits.hold(snapshot.cib, name, [name, *dependents]), _begin(snapshot, name, target)]
        if (yield from lease.write(fragments, covers=dependents)):
            return None
        if time.monotonic() > deadline:
            return session.unwritable(name, timeout)


def finish(session: Session, lease: Lease, result: Result, spare: Collection[str] = ()) -> Task[End | None]:
    """Write the target, absorb it, and lift the hold. Replicas on `spare` hosts may restart at once."""
    name = lease.resource
    timeout = _timeout(session.snapshot, name)
    deadline = time.monotonic() + timeout
    refreshed: dict[tuple[str, str], str] = {}  # by unit and node: the operation that the probe is to replace
    while session.snapshot.has_edit(ids.HOLD, name):
        snapshot = session.snapshot
        if lost := lease.lost():
            return lost
        if time.monotonic() > deadline:
            message = f"{name} is still unmanaged: its new definition was not absorbed in {timeout:g} s."
            return End(
                "timeout", "timeout", f"{message} When the cluster is well: pcmk-restart recover {name}"
            )
        session.say(Event(name, "absorbing its definition", kind="phase"))
        rollover = snapshot.rollover(name)
        probing = any(_last_key(snapshot, *place) in (None, key) for place, key in refreshed.items())
        if name not in snapshot.resources:  # it has been deleted, but its dependents are still held
            lease.lift(ids.HOLD)
        elif end := _blinded(snapshot, name):
            return end
        elif snapshot.unsettled or not snapshot.quorum or snapshot.in_flight(name):
            pass
        elif unprobed := _unprobed(snapshot, name):
            session.pacemaker.refresh(*unprobed)
        elif probing:
            pass
        elif rollover.target and _write_section(session, lease, definition.unpack(rollover.target)):
            result.changed = True
        elif (victims := _victims(session, name, spare)) is None:
            pass
        elif not victims:
            if rollover.target and not (yield from lease.write([_store(name, replace(rollover, target=""))])):
                continue
            lease.lift(ids.HOLD)
        elif any((each.unit, each.node) in refreshed or each.unit in snapshot.guests for each in victims):
            return (yield from _give_up(session, lease, result))
        elif (yield from lease.write([_store(name, _with_running(snapshot, name, victims))])):
            # From here on Pacemaker cannot tell which replicas are outdated; the record just written can.
            for each in victims:
                refreshed[each.unit, each.node] = _last_key(snapshot, each.unit, each.node) or ""
                # Without its number, the service inside is refreshed only in the first guest.
                number = f":{each.node.rpartition('-')[2]}" if each.node in snapshot.guests else ""
                session.pacemaker.refresh(each.unit + number, each.node)
                yield from session.write([])
        yield from session.pause(deadline)
    return None


def take_over(session: Session, lease: Lease, owner: str, result: Result) -> Task[End | None]:
    """Finish the change of `owner` that a dead run left."""
    theirs = lease if owner == lease.resource else Lease(session, owner)
    end = yield from theirs.acquire(_timeout(session.snapshot, owner))
    if not end and session.snapshot.has_edit(ids.HOLD, owner):
        session.note(result, f"Finishing the change of {owner}'s definition, which was cut short.")
        result.changed = True
        end = yield from finish(session, theirs, result)
    if theirs is not lease:
        theirs.release()
    return end


def go_back(session: Session, lease: Lease, hosts: Collection[str], result: Result) -> Task[End | None]:
    name = lease.resource
    session.say(Event(name, "putting the old definition back"))

    def fragments() -> list[Element]:
        cib = session.snapshot.cib
        assert cib
        held = [name, *_dependents(cib, name)]
        return (
            []
            if lease.lost()
            else [*edits.hold(cib, name, held), _store(name, _reverting(session.snapshot, name))]
        )

    if not (yield from session.persist(fragments)):
        return verdicts.NO_WRITE
    return lease.lost() or (yield from finish(session, lease, result, hosts))


def is_to_blame(before: Snapshot, now: Snapshot, bundle: str, step: Step, end: End) -> bool:
    """Whether the step ended badly for a cause that a new definition could be."""
    resource = now.resources.get(bundle)
    if resource is None or end.outcome == "refused" or end.reason in ("node-unavailable", "no-effect"):
        return False
    still_working = end.outcome == "timeout" and any(replica.busy for replica in resource.on(step.hosts))
    return not still_working and _is_on_trial(before, bundle, step)


def _is_on_trial(snapshot: Snapshot, bundle: str, step: Step) -> bool:
    """Whether this step is the first proof of a new definition on its host."""
    rollover = snapshot.rollover(bundle)
    if not rollover.previous or step.mechanism == verdicts.SWITCHOVER:
        return False
    now = definition.digest(current(snapshot, bundle))
    return now != definition.digest(definition.unpack(rollover.previous)) and any(
        replica.outdated or (not replica.ready and rollover.running.get(replica.site or "", now) != now)
        for replica in step.replicas
    )


def passed(snapshot: Snapshot, bundle: str, hosts: Collection[str]) -> list[Element]:
    """Strike off the hosts whose replica has been seen to work on the present definition."""
    rollover, resource = snapshot.rollover(bundle), snapshot.resources.get(bundle)
    proven = (
        {r.host for r in resource.on(hosts) if r.ready and not r.outdated} if resource and hosts else set()
    )
    running = {host: digest for host, digest in rollover.running.items() if host not in proven}
    if running == rollover.running or snapshot.has_edit(ids.HOLD, bundle):
        return []
    cleared = rollover.failed == definition.digest(current(snapshot, bundle))  # it was forced, and works now
    previous, bad = rollover.previous if running else "", "" if cleared else rollover.failed
    return [_store(bundle, replace(rollover, running=running, previous=previous, failed=bad))]


def _dependents(cib: Cib, bundle: str) -> list[str]:
    return sorted(cib.constraints.dependents(bundle) & set(cib.resources))


def _begin(snapshot: Snapshot, bundle: str, target: Element | None) -> Element:
    rollover, now = snapshot.rollover(bundle), current(snapshot, bundle)
    # While replicas still run an older definition, that one remains the last that is known to be good.
    unfinished = rollover.previous and any(
        replica.outdated for replica in snapshot.resources[bundle].replicas
    )
    return _store(
        bundle,
        replace(
            rollover,
            running=rollover.running if unfinished else {},
            before=definition.digest(now),
            previous=rollover.previous if unfinished else definition.pack(now),
            target="" if target is None else definition.pack(target),
        ),
    )


def _reverting(snapshot: Snapshot, bundle: str) -> Rollover:
    rollover, now = snapshot.rollover(bundle), definition.digest(current(snapshot, bundle))
    before = rollover.before if snapshot.has_edit(ids.HOLD, bundle) else now
    return replace(rollover, before=before, target=rollover.previous, failed=now)


def _give_up(session: Session, lease: Lease, result: Result) -> Task[End]:
    name = lease.resource
    message = f"Pacemaker would restart every replica of {name} at once for this change, even after a probe."
    rollover = session.snapshot.rollover(name)
    if rollover.target == rollover.previous:
        return failed("cannot-absorb", f"{message} It stays unmanaged: see docs/apply.md for the way out.")
    problem = yield from go_back(session, lease, (), result)
    return problem or failed(
        "cannot-absorb", f"{message} The old definition is back. Make it in a maintenance window."
    )


def _write_section(session: Session, lease: Lease, target: Element) -> bool:
    """The next that differs, if there is one. Under the hold, a half-written definition does no harm."""
    cib = session.snapshot.cib
    assert cib
    element = cib.element(lease.resource)
    present = definition.of(element)
    ours = f"resources/bundle[meta_attributes/@id='{ids.of(ids.HOLD, lease.resource, lease.resource)}']"
    for tag in definition.SECTIONS:
        have, want = present.find(tag), target.find(tag)
        if want is None:
            if have is None:
                continue
            session.pacemaker.delete(lease.condition, [f"{ours}/{tag}"])
        elif have is not None and definition.fields(have) == definition.fields(want):
            continue
        elif have is None or definition.fields(edits.combined([want], have)) == definition.fields(want):
            session.pacemaker.write(lease.condition, edits.inside(element, want))
        else:  # a merge cannot take anything away
            want.extend(copy.deepcopy(meta) for meta in element.iterfind(f"{tag}/meta_attributes"))
            session.pacemaker.replace(lease.condition, f"{ours}/{tag}", want)
        return True
    return False


def _victims(session: Session, bundle: str, spare: Collection[str]) -> list[forecast.Action] | None:
    """What lifting the hold would restart in healthy replicas, outermost first. None while probes are due."""
    if forecast.hosts(session.predictor(Request(bundle))(None), bundle, "probe"):
        return None
    root = session.scheduler.copy()
    edits.remove(scheduler.configuration(root), edits.temporary(bundle, ids.HOLD))
    actions = [action for action in session.scheduler.actions(root) if action.resource == bundle]
    healthy = {r.host for r in session.snapshot.resources[bundle].replicas if r.ready and r.host not in spare}
    starts = {(action.unit, action.node) for action in actions if action.operation == "start"}
    restarts = [
        a for a in actions if a.operation == "stop" and a.host in healthy and (a.unit, a.node) in starts
    ]
    # Even if only the service inside has changed: a container's probe is what marks a replica as outdated.
    containers = [
        forecast.Action(bundle, "stop", r.host, r.units[0], r.host)
        for r in session.snapshot.resources[bundle].replicas
        if r.host and any(a.host == r.host for a in restarts) and started_since_probe(session.snapshot.cib, r)
    ]
    return [action for action in restarts if CONTAINER.fullmatch(action.unit)] or containers or restarts


def _with_running(snapshot: Snapshot, bundle: str, victims: list[forecast.Action]) -> Rollover:
    rollover = snapshot.rollover(bundle)
    running = dict(rollover.running)
    for replica in snapshot.resources[bundle].on([each.host for each in victims]):
        if replica.host and (replica.host not in running or started_since_probe(snapshot.cib, replica)):
            running[replica.host] = rollover.before
    return replace(rollover, running=running)


def _blinded(snapshot: Snapshot, bundle: str) -> End | None:
    """While the operator has it unmanaged too, the scheduler does not show what a change would restart."""
    rollover = snapshot.rollover(bundle)
    if rollover.target or rollover.before != definition.digest(current(snapshot, bundle)):
        for each in snapshot.resources[bundle].obstacles:
            if each.reason in ("unmanaged", "maintenance"):
                stays = f"Our hold stays, or every replica would restart. Then: pcmk-restart recover {bundle}"
                return failed(each.reason, f"{each.message.rstrip('.')}. {stays}")
    return None


def _unprobed(snapshot: Snapshot, bundle: str) -> tuple[str, str] | None:
    """A new definition makes Pacemaker reschedule each container's monitor. If that lands just after our
    refresh, the container counts as known: it is never probed, and no token would restart it."""
    places = ((r.units[0], r.host) for r in snapshot.resources[bundle].replicas if r.host)
    return next((place for place in places if _last_key(snapshot, *place) is None), None)


def _last_key(snapshot: Snapshot, unit: str, node: str) -> str | None:
    last = snapshot.history(unit).get(node)
    return last.key if last else None


def _store(bundle: str, rollover: Rollover) -> Element:
    return edits.record(records.rollover_id(bundle), rollover)


def _timeout(snapshot: Snapshot, bundle: str) -> float:
    return snapshot.resources.get(bundle, Resource).timeout
