"""`apply` and `restart --if-changed`: config, images, init commands and hooks."""

import json
import time

import pytest

from tests.live.support import EACH_ONCE, Run, apply, epoch, leftovers, manifest, set_meta

RELOAD = ["sh", "-c", "date +%s.%N >>/tmp/reloads; test ! -e /tmp/broken-hook"]


def reloads(cluster, node="node-0"):
    file = cluster.path(node, "/tmp/reloads")
    return [float(line) for line in file.read_text().split()] if file.exists() else []


def deployed(cluster, *names):
    """Resources that started well after their files were written. Returns the files' paths."""
    paths = [cluster.configure(name, None, "v1") for name in names]
    time.sleep(1)  # Pacemaker's history has whole seconds
    cluster.add(*names)
    return paths


@pytest.mark.parametrize("name", ["proxy-bundle", "web-clone"])
def test_only_a_real_change_restarts_and_only_this_nodes_replica(cluster, name):
    (path,) = deployed(cluster, name)
    manifest(cluster, {"name": "it", "resource": name, "config": path, "after": [RELOAD], "min_healthy": 0})

    first = apply(cluster).ends()  # the files are older than the replica
    before = epoch(cluster)
    cluster.configure(name, None, "# HEADER: generated just now\nv1")
    same = apply(cluster).ends()

    assert first.verdict == same.verdict == ("unchanged", None)
    assert not same.json["changed"]
    assert epoch(cluster) == before
    assert not first.starts(name)
    assert not reloads(cluster)

    cluster.configure(name, "node-0", "v2")
    plan = apply(cluster, "--dry-run").ends()
    assert (plan.verdict, plan.result["because"], epoch(cluster)) == (("planned", None), ["config"], before)
    changed = apply(cluster).ends()

    assert changed.starts(name) == {"node-0": 1}
    assert changed.reaches(name, "start").config == "v2"
    (reloaded,) = reloads(cluster)
    assert reloaded > changed.reaches(name, "start", "end").time
    assert apply(cluster).ends().verdict == ("unchanged", None)
    assert len(reloads(cluster)) == 1
    assert "v2" not in json.dumps([each.attrib for each in cluster.cib().iter("nvpair")])


def test_a_first_run_restarts_if_the_files_are_newer_than_the_replica(cluster):
    (path,) = deployed(cluster, "web-clone")
    cluster.run(
        "node-0", "sh", "-c", f"echo v2 >/tmp/new; touch -d 2001-01-01 /tmp/new; cp -p /tmp/new {path}"
    )

    runs = [Run(cluster, "restart", "web-clone", "--if-changed", path, on=node) for node in cluster.nodes]

    assert [run.ends().result["outcome"] for run in runs] == ["restarted", "unchanged", "unchanged"]
    assert runs[0].starts("web-clone") == {"node-0": 1}


def test_a_ready_made_digest_restarts_once_for_each_value(cluster):
    cluster.add("web-clone")

    outcomes = [
        Run(cluster, "restart", "web-clone", "--config-hash", each).ends().result["outcome"] for each in "aab"
    ]

    assert outcomes == ["restarted", "unchanged", "restarted"]


@pytest.mark.parametrize("name", ["multi-clone", "db-bundle"])
def test_what_init_has_just_created_is_not_restarted(cluster, name):
    path = f"/var/lib/lab/config/{name}.conf"
    cluster.path("node-0", "/tmp/new.xml").write_text(cluster.resource(name).xml)
    create = f"echo v1 >{path}; cibadmin --create -o resources -x /tmp/new.xml || exit 2"
    init = {"command": create, "ok_exit_codes": [0, 2]}
    manifest(cluster, {"name": "it", "resource": name, "config": path, "init": init})

    first = apply(cluster).ends()

    assert "node-0" in cluster.journal().serving(name)
    assert first.json["changed"]
    cluster.wait_serving(name)
    assert apply(cluster).ends().verdict == ("unchanged", None)  # though init has written the file again
    assert first.starts(name) == EACH_ONCE


def test_many_reasons_restart_once_and_shared_files_restart_both(cluster):
    folder = cluster.path("node-0", "/etc/shared")
    folder.mkdir()
    cluster.add("web-clone", "multi-clone")
    services = [
        {"name": f"s{n}", "resource": "web" if n else "web-clone", "config": f"/etc/shared/{n}"}
        for n in range(5)
    ]
    services.append({"name": "multi", "resource": "multi-clone", "config": "/etc/shared"})
    manifest(cluster, *({**each, "after": [RELOAD]} for each in services))
    for n in range(5):
        (folder / str(n)).write_text("new")

    run = apply(cluster).ends()

    assert run.starts("web-clone") == run.starts("multi-clone") == {"node-0": 1}
    (reloaded,) = reloads(cluster)
    assert reloaded > run.reaches("multi-clone", "promote", "end").time


def test_a_restart_that_failed_or_was_skipped_stays_owed(cluster):
    (path,) = deployed(cluster, "web-clone")
    manifest(cluster, {"name": "web", "resource": "web-clone", "config": path, "after": [RELOAD]})
    apply(cluster).ends()
    cluster.configure("web-clone", None, "v2")

    set_meta(cluster, "web-clone", "is-managed", "false")
    assert apply(cluster).ends().verdict == ("skipped", "unmanaged")
    assert apply(cluster, "--strict").ends(3).verdict == ("refused", "unmanaged")
    set_meta(cluster, "web-clone", "is-managed", "true")

    cluster.fault("web-clone", start="fail")
    assert apply(cluster).ends(1).verdict == ("failed", "replica-failed")
    assert not reloads(cluster)
    cluster.settle()
    cluster.clear_faults()

    cluster.path("node-0", "/tmp/broken-hook").touch()
    mended = apply(cluster).ends(1)
    assert mended.verdict == ("failed", "hook-failed")

    cluster.path("node-0", "/tmp/broken-hook").unlink()
    assert apply(cluster).ends().json["changed"]
    assert not apply(cluster).ends().json["changed"]
    assert mended.starts("web-clone") == {"node-0": 1}
    assert len(reloads(cluster)) == 2


def test_files_that_change_during_the_restart_leave_one_owed(cluster):
    (path,) = deployed(cluster, "web-clone")
    manifest(cluster, {"name": "web", "resource": "web-clone", "config": path})
    cluster.configure("web-clone", None, "v2")
    cluster.fault("web-clone", start=2)
    run = apply(cluster)
    run.reaches("web-clone", "start")

    cluster.configure("web-clone", None, "v3")

    run.ends()
    assert apply(cluster).ends().reaches("web-clone", "start").config == "v3"
    assert apply(cluster).ends().verdict == ("unchanged", None)


def test_a_failed_init_stops_its_service_and_later_steps(cluster):
    paths = deployed(cluster, "web-clone", "multi-clone", "store-clone")
    manifest(
        cluster,
        {"name": "later", "resource": "multi-clone", "config": paths[1], "step": 2},
        {"name": "broken", "resource": "web-clone", "config": paths[0], "step": 1, "init": "exit 4"},
        {"name": "beside", "resource": "store-clone", "config": paths[2], "step": 1, "primary": "in-place"},
    )
    for name in ("web-clone", "multi-clone", "store-clone"):
        cluster.configure(name, None, "v2")

    run = apply(cluster).ends(1)

    reasons = {each["service"]: each["reason"] for each in run.json["results"]}
    assert reasons == {"broken": "init-failed", "beside": None, "later": "not-reached"}
    assert [len(run.starts(name)) for name in ("web-clone", "multi-clone", "store-clone")] == [0, 0, 1]
    assert not leftovers(cluster)


def test_init_commands_on_several_nodes_never_overlap(cluster):
    cluster.add("web-clone")
    init = "date +%s.%N >/tmp/span; sleep 2; date +%s.%N >>/tmp/span"
    manifest(cluster, {"name": "web", "resource": "web-clone", "init": init})

    for run in [apply(cluster, on=node) for node in cluster.nodes]:
        run.ends()

    spans = sorted(
        list(map(float, cluster.path(node, "/tmp/span").read_text().split())) for node in cluster.nodes
    )
    assert spans[0][1] < spans[1][0]
    assert spans[1][1] < spans[2][0]


def test_a_replica_that_another_caller_restarted_on_the_new_files_is_done(cluster):
    (path,) = deployed(cluster, "web-clone")
    manifest(cluster, {"name": "web", "resource": "web-clone", "config": path})
    apply(cluster).ends()
    cluster.configure("web-clone", None, "v2")
    time.sleep(1)
    other = Run(cluster, "restart", "web-clone", on="node-1").ends()

    apply(cluster).ends()

    assert other.starts("web-clone") == EACH_ONCE


def test_a_moved_tag_restarts_the_replica(cluster):
    cluster.add("proxy-bundle")
    manifest(cluster, {"name": "proxy", "resource": "proxy-bundle", "min_healthy": 0})
    assert apply(cluster).ends().verdict == ("unchanged", None)

    cluster.load_image("v2", "node-0")
    run = apply(cluster).ends()

    assert run.result["because"] == ["image"]
    assert run.starts("proxy-bundle") == {"node-0": 1}
    assert run.reaches("proxy-bundle", "start").image == "v2"

    blind = apply(cluster, env={"PATH": "/usr/local/bin"}).ends()

    assert blind.verdict == ("unchanged", None)
    assert "The image was not checked" in blind.stderr


def test_an_init_command_does_not_erase_what_a_killed_run_left_unproven(cluster):
    (path,) = deployed(cluster, "web-clone")
    service = {"name": "web", "resource": "web-clone", "config": path, "init": "true", "timeout": 5}
    manifest(cluster, {**service, "health": '[ "$PCMK_RESTART_NODE" != node-0 ] || ! touch /tmp/asked'})
    cluster.configure("web-clone", None, "v2")
    killed = apply(cluster)
    cluster.until(cluster.path("node-0", "/tmp/asked").exists, 60, "the health command")
    killed.kill()

    assert apply(cluster, on="node-1").ends(1).verdict == ("failed", "unhealthy")

    assert killed.starts("web-clone") == {"node-0": 1}
