"""The sidecar image on a lab cluster. Loading it is slow, so the tests of a module share their cluster."""

import os
import time
from pathlib import Path

import pytest

from lab import sidecar
from tests.live.conftest import USED
from tests.live.support import Run


class Started(Run):
    """Any command line, started at once on a node."""

    def __init__(self, cluster, argv, *, on="node-0", env=None):
        self.cluster, self.began = cluster, time.time()
        self.process = cluster.spawn(on, *argv, env=env)


@pytest.fixture(scope="module")
def new_cluster(session_cluster, pytestconfig):
    if pytestconfig.stash[USED]:
        session_cluster.reset(systemd=False)
    pytestconfig.stash[USED] = True
    return session_cluster


@pytest.fixture(scope="module")
def image(new_cluster, tmp_path_factory):
    """Its archive, built once for all modules. It has the default base, up to Pacemaker 3.0.0."""
    if given := os.environ.get("LAB_SIDECAR"):
        return Path(given)
    archive = tmp_path_factory.getbasetemp() / "sidecar.tar"
    if not archive.exists():
        is_later = new_cluster.release == "forky"
        sidecar.build(new_cluster, archive, "forky" if is_later else sidecar.default_release())
    return archive


def have(cluster, resource):
    """Adds it, unless an earlier test has."""
    cluster.clear_faults()
    if cluster.cib().find(f"configuration/resources/*[@id='{resource}']") is None:
        cluster.add(resource)
    else:
        cluster.ask("crm_resource", "--cleanup", "--resource", resource)
        cluster.wait_serving(resource)
    return resource
