"""What is measured: each suite's cluster, and its contenders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lab.benchmark import galera, idle, pair, planning, services
from lab.benchmark.results import Trial
from lab.clients.subjects import SUBJECTS
from lab.cluster import Cluster, previous

Contender = Callable[[Cluster], Trial]

# The contenders' names. A name that is a command line is also run as one.
STATUS = "pcmk-restart status"
RESTART = "pcmk-restart restart"
DRY_RUN = "pcmk-restart restart --dry-run"
RELOAD = "pcmk-restart reload"
UPDATE = "pcmk-restart update"
APPLY = "pcmk-restart apply"
DRAIN = "pcmk-restart drain"
DRAIN_AND_UNDRAIN = "pcmk-restart drain, then undrain"
PREVIOUS_RESTART = f"release {previous.COMMIT} restart"
PCS_STATUS = "pcs resource status"
PCS_RESTART = "pcs resource restart"
PCS_UPDATE = "pcs resource bundle update --wait"
PCS_STANDBY = "pcs node standby"
TRIPLEO = "pcs node by node, polling every 4 s (TripleO)"
BY_HAND = "by hand"
SWITCHOVER = "a bare switchover"
BAN = "a plain ban of the primary"
SCHEDULER = "crm_simulate, once"

MYSQL_AGENTS = ("mysql", "mariadb")


@dataclass(frozen=True)
class Suite:
    title: str
    prepare: Callable[[Cluster], None]
    contenders: dict[str, Contender]
    rounds: int = 1  # For each repeat.
    nodes: int = 3


def _add(resource: str) -> Callable[[Cluster], None]:
    return lambda cluster: cluster.add(resource)


def _restart(service: str, command: str) -> Contender:
    subject = SUBJECTS[service]
    return partial(services.restart, subject, [*command.split(), subject.resource])


def _restarts(service: str) -> dict[str, Contender]:
    return {command: _restart(service, command) for command in (PCS_RESTART, RESTART)}


def _by_hand(service: str) -> Contender:
    return partial(services.restart, SUBJECTS[service], [services.BY_HAND, service])


def _prepare_haproxy(cluster: Cluster) -> None:
    cluster.add("haproxy-bundle")
    cluster.run(cluster.nodes[0], cluster.install_release(), "restart", "haproxy-bundle", "--dry-run")


def _mysql(agent: str) -> Suite:
    subject = SUBJECTS[agent]
    contenders: dict[str, Contender] = {
        BAN: partial(services.ban_primary, subject),
        RESTART: _restart(agent, RESTART),
        DRAIN_AND_UNDRAIN: partial(services.drain_primary, subject),
    }
    return Suite(f"Replication under the {agent} agent", _add(subject.resource), contenders, nodes=2)


SUITES = {
    "haproxy": Suite(
        "Restarting HAProxy",
        _prepare_haproxy,
        {
            **_restarts("haproxy"),
            PREVIOUS_RESTART: _restart("haproxy", f"{previous.COMMAND} restart"),
            BY_HAND: _by_hand("haproxy"),
            RELOAD: partial(services.reload, [*RELOAD.split(), "haproxy-bundle", "--signal", "USR2"]),
        },
    ),
    "galera": Suite(
        "Restarting Galera",
        _add(galera.GALERA),
        {
            PCS_RESTART: galera.restart_by_pcs,
            TRIPLEO: galera.restart_as_tripleo,
            RESTART: galera.restart_by_us,
        },
    ),
    "definition": Suite(
        "Adding a mount to Galera",
        _add(galera.GALERA),
        {PCS_UPDATE: galera.mount_by_pcs, UPDATE: galera.mount_by_update, APPLY: galera.mount_by_apply},
    ),
    "rabbitmq": Suite(
        "Restarting RabbitMQ",
        _add("rabbitmq-bundle"),
        {**_restarts("rabbitmq"), BY_HAND: _by_hand("rabbitmq")},
    ),
    "postgres": Suite(
        "Restarting PostgreSQL",
        _add("pgsql-clone"),
        {**_restarts("postgres"), BY_HAND: _by_hand("postgres"), SWITCHOVER: services.switchover},
    ),
    "redis": Suite("Restarting Redis", _add("redis-bundle"), _restarts("redis")),
    **{agent: _mysql(agent) for agent in MYSQL_AGENTS},
    "pair": Suite(
        "Draining the active node of a pair",
        pair.prepare,
        {
            PCS_STANDBY: partial(pair.evacuate, PCS_STANDBY.split(), ["pcs", "node", "unstandby"]),
            DRAIN: partial(pair.evacuate, DRAIN.split(), ["pcmk-restart", "undrain"]),
        },
        nodes=2,
    ),
    "status": Suite(
        "status, and apply with nothing changed",
        idle.prepare,
        {
            PCS_STATUS: partial(idle.status, PCS_STATUS.split()),
            STATUS: partial(idle.status, STATUS.split()),
            APPLY: idle.apply,
        },
        rounds=3,
    ),
    "planning": Suite(
        f"Planning among {planning.RESOURCES} resources",
        planning.prepare,
        {SCHEDULER: planning.by_scheduler, DRY_RUN: planning.by_us},
    ),
}
