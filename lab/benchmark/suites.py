"""What is measured: each suite's cluster, and its contenders."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lab.benchmark import galera, handover, idle, pair, planning, services
from lab.benchmark.results import Trial
from lab.clients.subjects import SUBJECTS
from lab.cluster import Cluster, previous

Contender = Callable[[Cluster], Trial]

# The contenders' names. A name that is a command line is also run as one.
STATUS = "pcmk-restart status"
RESTART = "pcmk-restart restart"
QUICK_RESTART = f"{RESTART} --min-healthy 0"
DRY_RUN = "pcmk-restart restart --dry-run"
RELOAD = "pcmk-restart reload"
UPDATE = "pcmk-restart update"
QUICK_UPDATE = f"{UPDATE} --min-healthy 0"
APPLY = "pcmk-restart apply"
DRAIN = "pcmk-restart drain"
DRAIN_AND_UNDRAIN = "pcmk-restart drain, then undrain"
PREVIOUS_RESTART = f"release {previous.COMMIT} restart"
PCS_STATUS = "pcs resource status"
PCS_RESTART = "pcs resource restart"
PCS_UPDATE = "pcs resource bundle update --wait"
PCS_STANDBY = "pcs node standby"
TRIPLEO = "pcs node by node, polling every 4 s (TripleO)"
OBSERVED = "a roll with observers"
UNOBSERVED = "a roll without them"
BY_HAND = "by hand"
SWITCHOVER = "a bare switchover"
BAN = "a plain ban of the primary"
SCHEDULER = "crm_simulate, once"

MYSQL_AGENTS = ("mysql", "mariadb")
DATABASES = (*MYSQL_AGENTS, "postgres", "redis")
OUR_SWITCHOVER = "pcmk-restart switchover"
PREVIOUS_SWITCHOVER = f"release {previous.COMMIT} switchover"
# By contender: the shell line. None watches its replicas, which would only take time.
UNDER_LOAD = {
    "switchover under load": "pcmk-restart switchover {resource} --min-healthy 0",
    "restart under load": "pcmk-restart restart {resource} --min-healthy 0",
    "drain under load": "for verb in drain undrain; do pcmk-restart $verb {primary} --min-healthy 0; done",
}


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
    return {command: _restart(service, command) for command in (PCS_RESTART, RESTART, QUICK_RESTART)}


def _by_hand(service: str) -> Contender:
    return partial(services.restart, SUBJECTS[service], [services.BY_HAND, service])


def _prepare_haproxy(cluster: Cluster) -> None:
    cluster.add("haproxy-bundle")
    cluster.run(cluster.nodes[0], cluster.install_release(), "restart", "haproxy-bundle", "--dry-run")


def _mysql(agent: str) -> Suite:
    subject = SUBJECTS[agent]
    contenders: dict[str, Contender] = {
        BAN: partial(services.ban_primary, subject),
        **{command: _restart(agent, command) for command in (RESTART, QUICK_RESTART)},
        DRAIN_AND_UNDRAIN: partial(services.drain_primary, subject),
    }
    return Suite(f"Replication under the {agent} agent", _add(subject.resource), contenders, nodes=2)


def _handover(database: str) -> Suite:
    def prepare(cluster: Cluster) -> None:
        cluster.add(SUBJECTS[database].resource)
        cluster.run(cluster.nodes[0], cluster.install_release(), "status")

    calm = {OUR_SWITCHOVER: "pcmk-restart", PREVIOUS_SWITCHOVER: previous.COMMAND}
    contenders: dict[str, Contender] = {
        **{
            name: partial(
                handover.move, database, f"{program} switchover {{resource}} --min-healthy 0", is_loaded=False
            )
            for name, program in calm.items()
        },
        **{name: partial(handover.move, database, line, is_loaded=True) for name, line in UNDER_LOAD.items()},
    }
    return Suite(f"Moving the primary of {database}", prepare, contenders)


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
            **{
                command: partial(galera.restart_by_us, command.split())
                for command in (RESTART, QUICK_RESTART)
            },
        },
    ),
    "definition": Suite(
        "Adding a mount to Galera",
        _add(galera.GALERA),
        {
            PCS_UPDATE: galera.mount_by_pcs,
            **{
                command: partial(galera.mount_by_update, command.split())
                for command in (UPDATE, QUICK_UPDATE)
            },
            APPLY: galera.mount_by_apply,
        },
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
    **{f"handover-{database}": _handover(database) for database in DATABASES},
    "observers": Suite(
        "What the observers add to a run",
        _add("proxy-bundle"),
        {OBSERVED: partial(idle.roll, observed=True), UNOBSERVED: partial(idle.roll, observed=False)},
    ),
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
