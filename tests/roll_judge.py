"""Judges a restart by what Pacemaker did, beside what the plan said. It shares no code with the product."""

from collections import Counter
from typing import NamedTuple

from lab.cluster.status import Status


class Roll(NamedTuple):
    target: str
    budget: int
    plan: list  # the steps of a dry run, from its JSON
    outcome: tuple  # of the real run: the exit code, and the reason
    actions: list  # on the services, until the exit
    afterwards: list  # from then until Pacemaker is at rest
    places: tuple  # before and after
    configurations: tuple  # before and after


def places_in(cluster):
    """By resource: the host and role of each instance that is well."""
    shown = Status(cluster.answer("", ["crm_mon", "--output-as=xml"], b"", {"CIB_file": cluster.path}).stdout)
    names = cluster.root.xpath("configuration/resources/*[not(self::template)]/@id")
    return {name: sorted(shown.roles(name)) for name in names}


def watch(cluster, target, plan, *options, budget=1, on="node-0"):
    """Really restarts it, on a cluster in a file."""
    places, configuration = places_in(cluster), cluster.configuration()
    ran = cluster.run("restart", target, *options, on=on)
    actions = on_services(cluster, places)
    cluster.settle()
    return Roll(
        target,
        budget,
        plan,
        ran.verdict,
        actions,
        on_services(cluster, places)[len(actions) :],
        (places, places_in(cluster)),
        (configuration, cluster.configuration()),
    )


def faults(roll):
    """By the promise that is broken."""
    found = {name: list(check(roll)) for name, check in _PROMISES.items()}
    return {name: each for name, each in found.items() if each}


def on_services(cluster, names):
    done = [each for name in names for each in cluster.actions(name, "start", "stop", "promote", "demote")]
    return [each for each in cluster.log if each in done]


def _succeeds(roll):
    if roll.outcome != (0, None):
        yield roll.outcome


def _once(roll):
    """A group has a place for each of its members."""
    wanted = Counter(host for host, _ in roll.places[0][roll.target])
    for operation in ("stop", "start"):
        done = Counter(a.host for a in roll.actions if (a.resource, a.operation) == (roll.target, operation))
        if done != wanted:
            yield f"{operation} {dict(done)}, for {dict(wanted)}"


def _within_budget(roll):
    """Of whatever runs on several hosts. Where all are promoted, one that is not does not serve."""
    for name, places in roll.places[0].items():
        serving = {host for host, _ in places}
        wanted = len(serving)
        arrival = "promote" if all(role == "Promoted" for _, role in places) else "start"
        for action in (each for each in roll.actions if each.resource == name and wanted > 1):
            if action.operation == arrival:
                serving.add(action.host)
            elif action.operation == "stop" or (action.operation, arrival) == ("demote", "promote"):
                serving.discard(action.host)
            if wanted - len(serving) > roll.budget:
                yield f"{name} serves only on {sorted(serving)}"
                break


def _as_shown(roll):
    """What the plan shows once may happen once. A stop includes a demotion."""
    shown = Counter()
    for step in roll.plan:
        own = [(roll.target, "restart", step["node"])]
        others = [(c["resource"], c["effect"], node) for c in step["collateral"] for node in c["nodes"]]
        for name, effect, node in own + others:
            shown.update({(name, node, "demote"): 1, (name, node, "stop"): int(effect != "demote")})
    done = Counter((a.unit, a.resource, a.host, a.operation) for a in roll.actions)
    for (unit, name, host, operation), count in done.items():
        if operation in ("stop", "demote") and count > shown[name, host, operation]:
            yield f"{operation} {unit} on {host}: {count} times, shown {shown[name, host, operation]}"


def _all_runs(roll):
    before, after = ({name: sorted(role for _, role in on) for name, on in p.items()} for p in roll.places)
    yield from (f"{name} is {after[name]}" for name in before if after[name] != before[name])


def _at_rest(roll):
    yield from (f"{each.operation} {each.unit} on {each.host}" for each in roll.afterwards)


def _leaves_nothing(roll):
    before, after = roll.configurations
    if before != after:
        yield [each for each in (*before, *after) if (each in before) != (each in after)]


_PROMISES = {
    "succeeds": _succeeds,
    "once": _once,
    "budget": _within_budget,
    "shown": _as_shown,
    "all runs": _all_runs,
    "at rest": _at_rest,
    "leaves nothing": _leaves_nothing,
}
