"""The sidecar image, built from container/Containerfile and run as a one-shot container on a node."""

import json
import shutil
import time

import pytest

from lab import sidecar
from lab.host import CHECKOUT
from lab.sidecar import SHARED
from tests.live.sidecar import Started, have, image, new_cluster  # noqa: F401
from tests.live.support import EACH_ONCE, epoch, leftovers, ours, primary

MARKER = "/etc/libqb/force-filesystem-sockets"
CONFIG = "--volume=/var/lib/lab/config:/var/lib/lab/config:ro"


@pytest.fixture(scope="module")
def cluster(new_cluster, image):  # noqa: F811
    sidecar.load(new_cluster, image, "node-0")
    return new_cluster


def container(cluster, *argv, options=SHARED, on="node-0"):
    return Started(cluster, sidecar.command(*argv, "--json", options=options), on=on)


def variant(cluster, name, change, on="node-0"):
    """A copy of the image in which a shell command has run. Returns how to run its `status --json`."""
    cluster.run(
        on, "podman", "run", f"--name={name}", "--net=none", "--entrypoint=sh", sidecar.IMAGE, "-ec", change
    )
    cluster.run(on, "podman", "commit", "--quiet", "--pause=false", name, name, timeout=300)

    def status(*options):
        run = ["podman", "run", "--rm", "--entrypoint=pcmk-restart", *SHARED, *options]
        return Started(cluster, [*run, name, "status", "--json"], on=on)

    return status


def trap(run):
    assert "Transport endpoint" not in run.ends(5).stderr
    return run.json["error"]["reason"]


def test_the_default_image_reads_and_rolls_this_version_of_pacemaker(cluster):
    have(cluster, "kv-bundle")
    on_host = json.loads(cluster.run("node-0", "pcmk-restart", "status", "--json").stdout)

    assert container(cluster, "status").ends().json == on_host
    for tool, option in {"corosync-quorumtool": "-s", "corosync-cmapctl": "quorum."}.items():
        cluster.run("node-0", *sidecar.command(option, options=(*SHARED, f"--entrypoint={tool}")))

    run = container(cluster, "restart", "kv-bundle").ends()

    assert (run.starts("kv-bundle"), run.most_down("kv-bundle")) == (EACH_ONCE, 1)
    assert not leftovers(cluster)


def test_the_wrapper_tells_the_container_that_this_is_a_minor_update(cluster):
    have(cluster, "kv-bundle")
    script = "/srv/pacemaker_restart_bundle.sh"
    shutil.copy(CHECKOUT / "container/tripleo-wrapper", cluster.path("node-0", script))
    env = {"TRIPLEO_MINOR_UPDATE": "true", "PCMK_RESTART_STRICT_EXIT": "true"}

    run = Started(cluster, [script, "redis", "kv", "kv-bundle", "Slave", "Master"], env=env).ends()

    assert run.starts("kv-bundle") == {"node-0": 1}
    assert primary(cluster, "kv-bundle")


def test_a_ready_made_digest_restarts_this_replica_once_for_each_value(cluster):
    have(cluster, "proxy-bundle")
    restart = ("restart", "proxy-bundle", "--config-hash")

    first = container(cluster, *restart, "0a1b-2c3d").ends()
    before = epoch(cluster)
    again = container(cluster, *restart, "0a1b-2c3d").ends()

    assert (first.verdict, again.verdict) == (("restarted", None), ("unchanged", None))
    assert first.starts("proxy-bundle") == {"node-0": 1}
    assert epoch(cluster) == before


def test_if_changed_needs_no_state_in_the_container(cluster):
    have(cluster, "proxy-bundle")
    path = cluster.configure("proxy-bundle", "node-0", "renewed")
    restart = ("restart", "proxy-bundle", "--if-changed", path)

    first = container(cluster, *restart, options=(*SHARED, CONFIG)).ends()
    again = container(cluster, *restart, options=(*SHARED, CONFIG)).ends()

    assert (first.verdict, again.verdict) == (("restarted", None), ("unchanged", None))
    assert first.starts("proxy-bundle") == {"node-0": 1}


def test_apply_sees_new_files_and_through_podmans_socket_a_new_image(cluster):
    have(cluster, "proxy-bundle")
    cluster.podman_socket("node-0")
    path = cluster.configure("proxy-bundle", "node-0", "applied")
    services = [{"name": "haproxy", "resource": "proxy-bundle", "config": [path], "min_healthy": 1}]
    cluster.path("node-0", "/etc/services.yaml").write_text(json.dumps({"services": services}))
    mounts = (CONFIG, "--volume=/etc/services.yaml:/services.yaml:ro", "--volume=/run/podman:/run/podman")
    cluster.load_image("v2", "node-0")

    first = container(cluster, "apply", "/services.yaml", options=(*SHARED, *mounts)).ends()
    again = container(cluster, "apply", "/services.yaml", options=(*SHARED, *mounts)).ends()

    assert sorted(first.result["because"]) == ["config", "image"]
    assert again.verdict == ("unchanged", None)
    starts = cluster.journal().select("proxy-bundle", "start", phase="begin", since=first.began)
    assert [(each.node, each.config, each.image) for each in starts] == [("node-0", "applied", "v2")]


def test_as_pid_1_it_tidies_up_on_sigterm(cluster):
    have(cluster, "single")
    cluster.fault("single", stop=5)
    run = container(cluster, "restart", "single", options=(*SHARED, "--name=stopped"))
    run.reaches("single", "stop")
    assert ours(cluster, "down")

    sent = time.time()
    cluster.run("node-0", "podman", "kill", "--signal=TERM", "stopped")

    assert run.ends(143).verdict == ("failed", "interrupted")
    print(f"podman returned {run.ended - sent:.1f} s after the signal was ordered")
    assert not ours(cluster, "down")
    run.reaches("single", "start", "end")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--net=none"], "no-host-network"),
        (["--net=none", "--ipc=host"], "no-host-network"),
        (["--net=host"], "no-host-ipc"),
        ([*SHARED, "--user=1234:1234"], "no-privileges"),
    ],
    ids=str,
)
def test_a_wrong_option_of_the_container_is_named(cluster, options, reason):
    assert trap(container(cluster, "status", options=options)) == reason


def test_other_ids_and_another_kind_of_socket_are_adapted_to_or_else_named(cluster):
    ids = variant(cluster, "ids", "groupmod --gid 189 haclient; usermod --uid 189 hacluster")
    sockets = variant(cluster, "sockets", f"mkdir -p /etc/libqb; touch {MARKER}")

    assert ids().ends().json["cluster"]["nodes"]
    assert sockets().ends().json["cluster"]["nodes"]

    assert trap(ids("--read-only")) == "id-mismatch"
    assert trap(sockets("--read-only")) == "socket-kind"
    ids("--read-only", "--volume=/etc/passwd:/etc/passwd:ro", "--volume=/etc/group:/etc/group:ro").ends()


def test_a_user_namespace_is_named(cluster):
    """podman cannot make one on a node, whose /proc is partly covered."""
    status = ["unshare", "--user", "--map-root-user", "pcmk-restart", "status", "--json"]
    assert trap(Started(cluster, status)) == "user-namespace"


def test_a_stopped_cluster_is_no_trap_and_socket_files_need_only_a_mount(cluster, image):  # noqa: F811
    sidecar.load(cluster, image, "node-2")
    marker = cluster.path("node-2", MARKER)
    cluster.stop_node("node-2")
    try:
        assert trap(container(cluster, "status", on="node-2")) == "no-cluster"
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
    finally:
        cluster.start_node("node-2")

    blind = container(cluster, "status", on="node-2")

    assert trap(blind) == "socket-kind"
    mount = blind.json["error"]["message"].rpartition(" ")[2]
    container(cluster, "status", options=(*SHARED, f"--volume={mount}"), on="node-2").ends(0)


def test_an_image_that_is_older_than_the_cluster_says_so_and_reads_nothing(cluster, tmp_path):
    """This one comes last, since it replaces the image on the first node."""
    if cluster.release != "trixie":
        pytest.skip("needs a cluster that is newer than Debian 12's Pacemaker")
    sidecar.build(cluster, tmp_path / "old.tar", "bookworm")
    before = epoch(cluster)
    try:
        for command in (["status"], ["restart", "--all"]):
            run = container(cluster, *command)
            assert "older than the cluster" in run.ends(5).stderr
            assert "old-tools" in run.stdout
    finally:
        cluster.run("node-0", "podman", "rmi", "--force", sidecar.IMAGE)
    assert epoch(cluster) == before
