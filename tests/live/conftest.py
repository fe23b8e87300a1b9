"""Tests in this folder run on a real cluster. See docs/dev/lab.md."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from lab import Cluster, host, rootfs

HERE = Path(__file__).parent
USED = pytest.StashKey[bool]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if HERE in item.path.parents:
            item.add_marker(pytest.mark.live)
            if not (item.get_closest_marker("short") or item.get_closest_marker("every_release")):
                item.add_marker(pytest.mark.long)


def _skipping_without_packages() -> Generator[None, object, object]:
    """Skip a test whose service is not in the lab on this release. The default release has them all."""
    try:
        return (yield)
    except host.MissingPackagesError as error:
        if os.environ.get("LAB_RELEASE", rootfs.DEFAULT_RELEASE) == rootfs.DEFAULT_RELEASE:
            raise
        pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Generator[None, object, object]:
    return (yield from _skipping_without_packages())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, object, object]:
    return (yield from _skipping_without_packages())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show what the cluster looked like when a test failed."""
    report = yield
    fixtures = getattr(item, "funcargs", {})
    cluster = fixtures.get("cluster") or fixtures.get("systemd_cluster")
    if report.failed and cluster and cluster.rack.up:
        report.sections.append(("crm_mon", cluster.describe()))
        entries = [
            f"{entry.time:.2f} {entry.node} {entry.resource} {entry.action} {entry.phase} {entry.result}"
            for entry in cluster.journal()[-60:]
        ]
        report.sections.append(("journal", "\n".join(entries)))
        report.sections.append(("the agents' errors", "\n".join(cluster.agents_errors()[-30:])))
    return report


@pytest.fixture(scope="session", autouse=True)
def _lab_can_run() -> None:
    obstacle = host.obstacle()
    if obstacle and os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"live tests must run in CI, but {obstacle}", pytrace=False)
    if obstacle:
        pytest.skip(obstacle)


@pytest.fixture(scope="session")
def release() -> str:
    reused = os.environ.get("LAB_REUSE")
    return Cluster.attach(reused).release if reused else os.environ.get("LAB_RELEASE", rootfs.DEFAULT_RELEASE)


@pytest.fixture(scope="session")
def session_cluster(release: str, pytestconfig: pytest.Config) -> Iterator[Cluster]:
    reused = os.environ.get("LAB_REUSE")
    if reused and int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) > 1:
        pytest.fail("workers cannot share the cluster that LAB_REUSE names", pytrace=False)
    pytestconfig.stash[USED] = bool(reused)
    with Cluster.attach(reused) if reused else Cluster(f"test-{os.getpid()}", release) as cluster:
        yield cluster


@pytest.fixture
def cluster(session_cluster: Cluster, pytestconfig: pytest.Config) -> Cluster:
    """Three new nodes with no resources, whatever the last test did."""
    if pytestconfig.stash[USED]:
        session_cluster.reset(systemd=False)
    pytestconfig.stash[USED] = True
    return session_cluster


@pytest.fixture
def systemd_cluster(session_cluster: Cluster, pytestconfig: pytest.Config) -> Cluster:
    """As `cluster`, but the nodes boot systemd and share disks. A test takes one of the two."""
    pytestconfig.stash[USED] = True
    session_cluster.reset(systemd=True)
    return session_cluster
