"""What is measured: each suite's cluster, and its contenders."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lab.benchmark import judges, planning, services
from lab.benchmark.judges import GALERA, trial_of
from lab.benchmark.results import Trial
from lab.benchmark.timing import timed
from lab.clients.subjects import SUBJECTS
from lab.cluster import Cluster, previous
from lab.host import LabError

US = "pcmk-restart"  # Every contender of ours has a name that starts with this.
PCS_RESTART = "pcs resource restart"
PCS_LOOP = "pcs resource restart, node by node"
PCS_DISABLE = "pcs resource disable, then enable, with --wait"
TRIPLEO = "pcs node by node, polling every 4 s (TripleO)"
PCS_UPDATE = "pcs resource bundle update --wait"
PCS_STATUS = "pcs resource status"
RESTART, APPLY, STATUS = f"{US} restart", f"{US} apply", f"{US} status"
APPLY_BY_COMMAND, APPLY_BY_SOCKET = f"{APPLY}, podman's command", f"{APPLY}, podman's socket"
UPDATE, RELOAD, DRY_RUN = f"{US} update", f"{US} reload", f"{RESTART} --dry-run"
OLD = f"release {previous.COMMIT}"
OLD_RESTART, OLD_APPLY, OLD_STATUS = f"{OLD} restart", f"{OLD} apply", f"{OLD} status"
BY_HAND, SWITCHOVER, SCHEDULER = "by hand", "a bare switchover", "crm_simulate, once"
PARALLEL = f"{RESTART} --parallel"
SLOW_START, WATCHING = f"{RESTART}, during a slow start", f"{RESTART}, during --min-healthy"

PLAIN, SLOW = "proxy-bundle", "mq-bundle"
FOUR = ("proxy-a", "proxy-b", "proxy-c", "proxy-d")
MANIFEST = "/etc/bench.yaml"
WAIT = 12  # Seconds that the CPU trials are kept waiting.
HERE, WITH_SOCKET = "node-0", "node-1"


@dataclass(frozen=True)
class Suite:
    title: str
    prepare: Callable[[Cluster], None]  # Suites with the same one share a cluster.
    contenders: dict[str, Callable[[Cluster], Trial]]
    rounds: int = 1  # For each repeat.


def _shell(script: str) -> list[str]:
    return ["sh", "-ec", script]


def _each_node(cluster: Cluster, resource: str, then: str = ":") -> list[str]:
    nodes = " ".join(cluster.nodes)
    return _shell(f"for node in {nodes}; do pcs resource restart {resource} $node; {then}; done")


def _write_manifest(cluster: Cluster, **service: object) -> None:
    for node in cluster.nodes:
        cluster.path(node, MANIFEST).write_text(json.dumps({"services": [{"name": "bench", **service}]}))


def _warm_up(cluster: Cluster, resource: str) -> None:
    """Neither side is timed while it compiles bytecode or reads its files for the first time."""
    cluster.run(HERE, "pcs", "resource", "status")
    cluster.run(HERE, US, "restart", resource, "--dry-run")


def _install_old(cluster: Cluster, resource: str) -> None:
    """Warm on every node, since they do not share its bytecode as they do the checkout's."""
    command = cluster.install_release()
    for node in cluster.nodes:
        cluster.run(node, command, "restart", resource, "--dry-run")


def _by_old(trial: Trial) -> Trial:
    judges.require_rolling(trial)
    trial.spoils = True  # It leaves tokens in the bundle, which the checkout would spend time removing.
    return trial


# Plain bundles


def _prepare_plain(cluster: Cluster) -> None:
    cluster.add(PLAIN)
    _warm_up(cluster, PLAIN)
    _install_old(cluster, PLAIN)


def _prepare_four(cluster: Cluster) -> None:
    cluster.add(*(cluster.resource(PLAIN, name) for name in FOUR))
    _warm_up(cluster, FOUR[0])


def _plain_by_pcs(cluster: Cluster) -> Trial:
    return judges.by_journal(cluster, _each_node(cluster, PLAIN), [PLAIN])[0]


def _container_starts(bundles: Sequence[str]) -> dict[str, str]:
    return {bundle: rf"start operation for {bundle}-podman-\d+" for bundle in bundles}


def _plain_by_old(cluster: Cluster) -> Trial:
    argv = [previous.COMMAND, "restart", PLAIN, "--min-healthy", "0"]
    return _by_old(judges.by_journal(cluster, argv, [PLAIN])[0])


def _plain_by_us(cluster: Cluster) -> Trial:
    trial, cost = judges.by_journal(cluster, [US, "restart", PLAIN, "--min-healthy", "0"], [PLAIN])
    judges.add_floor(cluster, trial, cost, _container_starts([PLAIN]))
    judges.require_rolling(trial)
    return trial


def _four(options: Sequence[str], cluster: Cluster) -> Trial:
    trial, cost = judges.by_journal(cluster, [US, "restart", *FOUR, "--min-healthy", "0", *options], FOUR)
    if "--parallel" in options:
        judges.add_floor(cluster, trial, cost, _container_starts(FOUR))
    judges.require_rolling(trial)
    return trial


# Commands that change nothing


def _prepare_mixed(cluster: Cluster) -> None:
    config = cluster.configure(PLAIN, None, "unchanging\n")
    cluster.add(PLAIN, SLOW, "web-clone", "app-group")
    cluster.podman_socket(WITH_SOCKET)
    _warm_up(cluster, PLAIN)
    _install_old(cluster, PLAIN)
    _write_manifest(cluster, resource=PLAIN, config=config, min_healthy=0)
    for node in (HERE, WITH_SOCKET):
        cluster.run(node, US, "apply", MANIFEST)
        cluster.load_image("v2", node)
        plan = json.loads(cluster.run(node, US, "apply", MANIFEST, "--dry-run", "--json").stdout)
        cluster.load_image("v1", node)
        if not plan["results"][0]["steps"]:
            raise LabError(f"apply on {node} misses a new image, so its time would leave out that check")
    cluster.settle()


def _status(argv: Sequence[str], cluster: Cluster) -> Trial:
    cost = timed(cluster, HERE, argv)
    if PLAIN not in cost.stdout:
        raise LabError(f"{argv[0]} did not list {PLAIN}:\n{cost.stdout}")
    return trial_of(cost)


def _idle_apply(node: str, cluster: Cluster) -> Trial:
    cost = timed(cluster, node, [US, "apply", MANIFEST, "--json"])
    answer = json.loads(cost.stdout)
    if answer["changed"] or answer["results"][0]["outcome"] != "unchanged":
        raise LabError(f"apply found something to do:\n{cost.stdout}")
    return trial_of(cost)


# Waiting


def _slow_start(cluster: Cluster) -> Trial:
    cluster.fault(SLOW, HERE, start=WAIT)
    cost = timed(cluster, HERE, [US, "restart", SLOW, "--local"], sample_every=0.5)
    cluster.clear_faults()
    cluster.settle()
    start = cluster.journal().select(SLOW, "start", node=HERE, since=cost.began)
    if len(start) != 2:
        raise LabError(f"{SLOW} did not start exactly once on {HERE}")
    return trial_of(cost, share=cost.cpu_share(start[0].time, start[1].time))


def _watching(cluster: Cluster) -> Trial:
    argv = [US, "restart", PLAIN, "--local", "--min-healthy", str(WAIT)]
    cost = timed(cluster, HERE, argv, sample_every=0.5)
    cluster.settle()
    start = cluster.journal().select(PLAIN, "start", node=HERE, since=cost.began)
    if len(start) != 2:
        raise LabError(f"{PLAIN} did not start exactly once on {HERE}")
    return trial_of(cost, share=cost.cpu_share(start[1].time, start[1].time + WAIT))


# Galera


def _prepare_galera(cluster: Cluster) -> None:
    cluster.add(GALERA)
    _warm_up(cluster, GALERA)
    _install_old(cluster, GALERA)


def _galera_by_pcs(cluster: Cluster) -> Trial:
    return judges.by_client(cluster, ["pcs", "resource", "restart", GALERA])[0]


def _galera_by_loop(cluster: Cluster) -> Trial:
    return judges.by_client(cluster, _each_node(cluster, GALERA))[0]


def _galera_by_disabling(cluster: Cluster) -> Trial:
    script = f"pcs resource disable {GALERA} --wait; pcs resource enable {GALERA} --wait"
    return judges.by_client(cluster, _shell(script))[0]


def _galera_as_tripleo(cluster: Cluster) -> Trial:
    poll = 'until crm_mon --one-shot | grep -q "[[:space:]]Promoted $node$"; do sleep 4; done'
    return judges.by_client(cluster, _each_node(cluster, GALERA, poll))[0]


def _galera_by_us(cluster: Cluster) -> Trial:
    trial, cost = judges.by_client(cluster, [US, "restart", GALERA])
    judges.add_floor(cluster, trial, cost, {GALERA: "promote operation for galera"})
    judges.require_rolling(trial)
    return trial


def _galera_by_old(cluster: Cluster) -> Trial:
    return _by_old(judges.by_client(cluster, [previous.COMMAND, "restart", GALERA])[0])


def _new_mount() -> tuple[str, str]:
    return "/etc/galera", f"/mnt/bench-{secrets.token_hex(4)}"


def _require_mount(cluster: Cluster, target: str) -> None:
    container = f'"$(podman ps --quiet --filter name={GALERA}-podman)"'
    for node in cluster.nodes:
        if cluster.run(node, *_shell(f"podman exec {container} test -d {target}"), check=False).returncode:
            raise LabError(f"the container on {node} did not get the new mount")


def _mount_by_pcs(cluster: Cluster) -> Trial:
    source, target = _new_mount()
    mapping = ["storage-map", "add", f"source-dir={source}", f"target-dir={target}", "options=ro"]
    trial, _ = judges.by_client(cluster, ["pcs", "resource", "bundle", "update", GALERA, *mapping, "--wait"])
    _require_mount(cluster, target)
    return trial


def _apply_mount(command: str, cluster: Cluster) -> Trial:
    source, target = _new_mount()
    mount = {"source": source, "target": target, "options": "ro"}
    _write_manifest(cluster, resource=GALERA, bundle={"mounts": [mount]})
    trial, _ = judges.by_client(cluster, [command, "apply", MANIFEST], everywhere=True)
    _require_mount(cluster, target)
    judges.require_rolling(trial)
    return trial


def _mount_by_old(cluster: Cluster) -> Trial:
    return _by_old(_apply_mount(previous.COMMAND, cluster))


def _mount_by_update(cluster: Cluster) -> Trial:
    source, target = _new_mount()
    trial, _ = judges.by_client(cluster, [US, "update", GALERA, "--mount", f"{source}:{target}:ro"])
    _require_mount(cluster, target)
    judges.require_rolling(trial)
    return trial


# The other real services


def _service(name: str, title: str, more: dict[str, Callable[[Cluster], Trial]]) -> Suite:
    subject = SUBJECTS[name]

    def prepare(cluster: Cluster) -> None:
        cluster.add(subject.resource)
        cluster.run(HERE, "pcs", "resource", "status")
        cluster.run(HERE, US, "status")

    by_pcs = partial(services.restart, subject, [*PCS_RESTART.split(), subject.resource])
    by_us = partial(services.restart, subject, [US, "restart", subject.resource])
    return Suite(f"Restarting {title}", prepare, {PCS_RESTART: by_pcs, RESTART: by_us, **more})


def _by_hand(name: str) -> Callable[[Cluster], Trial]:
    return partial(services.restart, SUBJECTS[name], [services.BY_HAND, name])


SUITES = {
    "plain": Suite(
        "Restarting a plain bundle",
        _prepare_plain,
        {PCS_LOOP: _plain_by_pcs, RESTART: _plain_by_us, OLD_RESTART: _plain_by_old},
    ),
    "status": Suite(
        "status, and apply with nothing changed",
        _prepare_mixed,
        {
            PCS_STATUS: partial(_status, PCS_STATUS.split()),
            STATUS: partial(_status, STATUS.split()),
            OLD_STATUS: partial(_status, [previous.COMMAND, "status"]),
            APPLY_BY_COMMAND: partial(_idle_apply, HERE),
            APPLY_BY_SOCKET: partial(_idle_apply, WITH_SOCKET),
        },
        rounds=3,
    ),
    "cpu": Suite("Waiting", _prepare_mixed, {SLOW_START: _slow_start, WATCHING: _watching}),
    "parallel": Suite(
        "Restarting four plain bundles",
        _prepare_four,
        {RESTART: partial(_four, []), PARALLEL: partial(_four, ["--parallel"])},
    ),
    "galera": Suite(
        "Restarting Galera",
        _prepare_galera,
        {
            PCS_RESTART: _galera_by_pcs,
            PCS_LOOP: _galera_by_loop,
            PCS_DISABLE: _galera_by_disabling,
            TRIPLEO: _galera_as_tripleo,
            RESTART: _galera_by_us,
            OLD_RESTART: _galera_by_old,
        },
    ),
    "definition": Suite(
        "Adding a mount to Galera",
        _prepare_galera,
        {
            PCS_UPDATE: _mount_by_pcs,
            RESTART: _galera_by_us,
            UPDATE: _mount_by_update,
            APPLY: partial(_apply_mount, US),
            OLD_APPLY: _mount_by_old,
        },
    ),
    "haproxy": _service(
        "haproxy",
        "HAProxy",
        {
            BY_HAND: _by_hand("haproxy"),
            RELOAD: partial(services.reload, [US, "reload", "haproxy-bundle", "--signal", "USR2"]),
        },
    ),
    "rabbitmq": _service("rabbitmq", "RabbitMQ", {BY_HAND: _by_hand("rabbitmq")}),
    "postgres": _service(
        "postgres", "PostgreSQL", {BY_HAND: _by_hand("postgres"), SWITCHOVER: services.switchover}
    ),
    "redis": _service("redis", "Redis", {}),
    "planning": Suite(
        f"Planning among {planning.RESOURCES} resources",
        planning.prepare,
        {SCHEDULER: planning.by_scheduler, DRY_RUN: planning.by_us},
    ),
}
