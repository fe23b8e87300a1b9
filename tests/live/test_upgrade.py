"""A cluster in mid-upgrade: some nodes run the previous release, and some run this one."""

import time

import pytest

from tests.live.support import EACH_ONCE, Run, definitions, leftovers


@pytest.fixture
def previous(cluster):
    """The previous release's command, on every node."""
    return cluster.install_release()


def test_an_upgrade_restarts_nothing_and_the_two_releases_exclude_each_other(cluster, previous):
    path = cluster.configure("db-bundle", None, "v1")
    cluster.add("db-bundle")
    before = definitions(cluster)
    cluster.configure("db-bundle", None, "v2")
    cluster.fault("db-bundle", stop=3)
    programs = {"node-0": "pcmk-restart", "node-1": previous, "node-2": "pcmk-restart"}

    def restart_if_changed(node, program):
        return Run(cluster, "restart", "db-bundle", "--if-changed", path, on=node, program=program)

    runs = [restart_if_changed(node, program) for node, program in programs.items()]
    for run in runs:
        run.ends()

    assert (runs[0].starts("db-bundle"), runs[0].most_down("db-bundle")) == (EACH_ONCE, 1)

    # Each release reads the note that the other wrote.
    since = time.time()
    assert restart_if_changed("node-1", "pcmk-restart").ends().verdict == ("unchanged", None)
    assert restart_if_changed("node-0", previous).ends().verdict == ("unchanged", None)
    cluster.settle()
    assert not cluster.journal().select(action="stop", since=since)
    assert (definitions(cluster), leftovers(cluster)) == (before, [])


def test_recover_finishes_a_run_of_the_previous_release(cluster, previous):
    cluster.add("web-clone")
    cluster.fault("web-clone", "node-1", stop=2)
    killed = Run(cluster, "restart", "web-clone", program=previous)
    killed.reaches("web-clone", "stop", node="node-1")
    killed.kill()

    Run(cluster, "recover").ends()

    assert (killed.starts("web-clone"), killed.most_down("web-clone")) == (EACH_ONCE, 1)
    assert not leftovers(cluster)


def test_undrain_asks_the_ports_that_a_drain_of_the_previous_release_has_noted(cluster, previous):
    for node in cluster.nodes:
        cluster.path(node, "/var/lib/lab/faults/proxy-bundle.port").write_text("8080\n")
    cluster.add("proxy-bundle")
    Run(cluster, "drain", "node-2", on="node-2", program=previous).ends()
    for node in cluster.nodes:  # so the replica comes back, and listens on nothing
        cluster.path(node, "/var/lib/lab/faults/proxy-bundle.port").unlink()

    # The run's node has no replica that listens, and so can know the port only from the drain.
    undrain = Run(cluster, "undrain", "node-2", "--timeout", "15", on="node-2").ends(1)

    assert undrain.result["reason"] == "unhealthy"
