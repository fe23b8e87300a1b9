"""A minor update goes ahead despite most refusals, but never despite one that keeps data from being lost."""

import pytest

from pcmk_restart.cli import commands
from pcmk_restart.system import ipc
from tests.engine.test_checks import RABBIT, Broker
from tests.file_cluster import NODES
from tests.tripleo.test_tripleo import MQ, Tripleo


@pytest.fixture
def rabbit(filed, monkeypatch):
    """RabbitMQ on a cluster in a file, in a minor update. These commands take no --json."""
    monkeypatch.setenv("TRIPLEO_MINOR_UPDATE", "true")
    monkeypatch.setattr(ipc, "_named_sockets", dict)
    run = commands.run
    monkeypatch.setattr(commands, "run", lambda words, machine: run([words[0], *words[2:]], machine))
    return filed.add(RABBIT)


@pytest.mark.parametrize("members", [NODES[:1], NODES[:2], None], ids=["only-copy", "majority", "unasked"])
def test_a_minor_update_that_would_lose_a_queue_exits_1_with_nothing_stopped(rabbit, members):
    if members:
        Broker(rabbit, orders=members)

    ran = Tripleo(rabbit, MQ).ends()

    assert (ran.code, rabbit.actions("mq-bundle", "stop")) == (1, [])
    assert ("'orders'" if members else "cannot be asked") in ran.err


def test_a_minor_update_of_a_healthy_broker_restarts_it(rabbit):
    broker = Broker(rabbit, orders=NODES)

    ran = Tripleo(rabbit, MQ).ends()

    assert (ran.code, rabbit.starts("mq-bundle"), broker.queues["orders"]) == (0, {"node-0": 1}, set(NODES))
