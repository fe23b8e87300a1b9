"""The manifest's checks, hooks and limits hold for every command, on a cluster in a file."""

import json

import pytest

from pcmk_restart.options import ACCEPTED, COMMANDS
from tests.engine.test_definitions import with_edition
from tests.engine.test_rolls import order
from tests.file_cluster import EACH_ONCE, NODES, shape

CHANGES = {
    "restart": ("restart", "store-clone"),
    "update": ("update", "store-clone", "edition=2"),
    "switchover": ("switchover", "store-clone", "--to", "node-1"),
    "drain": ("drain", "node-0"),
    "undrain": ("undrain", "node-2"),
    "reload": ("reload", "store-clone", "--cmd", "true"),
}
# The replicas whose hooks each of those must run.
HOOKED = {
    "restart": (NODES, NODES),
    "update": (NODES, NODES),
    "switchover": (["node-0"], ["node-0"]),
    "drain": (["node-0"], []),
    "undrain": ([], ["node-2"]),
    "reload": (["node-0"], ["node-0"]),
}


@pytest.fixture
def manifest(tmp_path):
    """Writes a manifest for one resource, and returns the arguments that name it."""

    def manifest(resource="store-clone", **keys):
        path = tmp_path / f"{resource}.yaml"
        path.write_text(json.dumps({"services": [{"name": resource, "resource": resource, **keys}]}))
        return "--manifest", path

    return manifest


class Log:
    """Commands that note each time that they run."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def command(self, name):
        return f"echo {name} $PCMK_RESTART_RESOURCE $PCMK_RESTART_NODE >>{self.path}"

    def commands(self):
        return {name: self.command(name) for name in COMMANDS}

    def nodes(self, name, resource="store-clone"):
        entries = [line.split() for line in self.path.read_text().splitlines()]
        return sorted(entry[-1] for entry in entries if entry[:2] == [name, resource])


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def prepared(filed, command):
    assert with_edition(filed, "store-clone").primary("store-clone") == "node-0"
    if command == "undrain":
        assert filed.run("drain", "node-2").code == 0
        filed.log.clear()
    return filed


@pytest.mark.sampled
@pytest.mark.parametrize("source", ["manifest", "flags"])
@pytest.mark.parametrize("command", ["drain", *(name for name in CHANGES if name != "drain")])
def test_each_command_runs_its_check_once_and_each_hook_once_for_a_replica(
    filed, manifest, log, command, source
):
    flags = [f"{flag}={log.command(name)}" for name, flag in COMMANDS.items() if name in ACCEPTED[command]]
    change = CHANGES[command]
    arguments = (*manifest(**log.commands()), *change) if source == "manifest" else (*change, *flags)

    assert prepared(filed, command).run(*arguments).code == 0

    assert (log.nodes("before_each"), log.nodes("after_each")) == tuple(map(list, HOOKED[command]))
    assert len(log.nodes("check")) == 1
    assert log.nodes("health")


@pytest.mark.sampled
@pytest.mark.parametrize("command", CHANGES)
def test_a_check_that_fails_refuses_before_any_change(filed, manifest, command):
    ran = prepared(filed, command).run(*manifest(check="exit 1"), *CHANGES[command])

    filed.settle()
    assert (ran.verdict, filed.log) == ((3, "check-failed"), [])


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["drain", "restart", "update", "switchover"])
def test_unhealthy_peers_refuse_before_any_change(filed, manifest, command):
    first = "node-1" if command in ("restart", "update") else "node-0"
    given = manifest(health=f"test $PCMK_RESTART_NODE = {first}", timeout=20)

    ran = prepared(filed, command).run(*given, *CHANGES[command])

    filed.settle()
    assert (ran.code, filed.log) == (3, [])


@pytest.mark.sampled
@pytest.mark.parametrize("command", CHANGES)
def test_min_healthy_is_watched_for(filed, manifest, command):
    began = prepared(filed, command).time

    assert filed.run(*CHANGES[command], "--min-healthy", "40").code == 0

    assert filed.time > began + 40


def test_a_dry_run_runs_no_hook(filed, manifest, log):
    ran = prepared(filed, "drain").run(*manifest(**log.commands()), "drain", "node-0", "--dry-run")

    assert (ran.code, log.nodes("before_each"), log.nodes("after_each")) == (0, [], [])


def test_a_flag_wins_over_the_manifest_even_if_it_gives_the_default(filed, manifest):
    plan = (*manifest(primary="skip", max_unavailable=2), "restart", "store-clone", "--dry-run")
    filed.add("store-clone").set("node-2", "instance_attributes", standby="on")
    filed.settle()

    assert filed.run(*plan).nodes == ["node-1"]
    assert filed.run(*plan, "--primary", "switchover").nodes == ["node-1", "node-0"]
    assert filed.run(*plan, "--max-unavailable", "1").verdict == (3, "would-exceed-unavailable")


def test_a_drain_leaves_a_primary_that_is_to_be_skipped_to_the_operator(filed, manifest):
    given = manifest(primary="skip")

    refused = prepared(filed, "drain").run(*given, "drain", "node-0")

    filed.settle()
    assert (refused.verdict, filed.log) == ((3, "would-demote-primary"), [])
    assert "pcmk-restart switchover store-clone" in refused.result["message"]
    assert filed.run(*given, "drain", "node-2", "--dry-run").code == 0
    assert filed.run(*given, "drain", "node-0", "--dry-run", "--override", "would-demote-primary").code == 0
    assert filed.run(*given, "switchover", "store-clone", "--to", "node-1").code == 0
    assert filed.run(*given, "drain", "node-0").code == 0


@pytest.mark.parametrize("source", ["manifest", "flag"])
def test_a_dependents_primary_that_is_to_be_skipped_is_not_restarted_in_its_wake(filed, manifest, source):
    filed.add("web-clone", "store-clone", order("web-clone", "store-clone"))
    filed.set("store-clone", "meta_attributes", interleave="true")
    restart = ("restart", "web-clone", "--dry-run", "--allow-collateral")
    guarded = (*manifest(primary="skip"), *restart) if source == "manifest" else (*restart, "--primary=skip")
    primary = filed.primary("store-clone")
    other = next(node for node in NODES if node != primary)

    assert filed.run(*restart).code == 0
    assert filed.run(*guarded).verdict == (3, "would-demote-primary")
    assert filed.run(*guarded, "--node", other).code == 0
    assert filed.run(*guarded, "--override", "would-demote-primary").code == 0


def test_an_undrain_does_not_take_back_a_primary_that_is_to_be_skipped(filed, manifest):
    prepared(filed, "undrain").add(
        '<rsc_location id="home" rsc="store-clone"><rule id="home-rule" role="Master" score="INFINITY">'
        '<expression id="home-node" attribute="#uname" operation="eq" value="node-2"/></rule></rsc_location>'
    )
    undrain = ("undrain", "node-2", "--dry-run")

    assert filed.run(*undrain).code == 0
    assert filed.run(*manifest(primary="skip"), *undrain).verdict == (3, "would-demote-primary")


def test_a_command_given_as_a_flag_replaces_only_that_one(filed, manifest, log):
    given = manifest("web-clone", before_each="exit 1", after_each=log.command("after_each"))

    ran = filed.add("web-clone").run(*given, "restart", "web-clone", "--local", "--before-each", "true")

    assert (ran.code, log.nodes("after_each", "web-clone")) == (0, ["node-0"])


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["restart", "apply"])
def test_a_dependent_that_is_not_named_gets_its_own_hooks(filed, log, tmp_path, command):
    filed.add("web-clone", shape("web-clone", "app-clone"), order("web-clone", "app-clone"))
    filed.set("app-clone", "meta_attributes", interleave="true")
    services = [
        {"name": "web", "resource": "web-clone", "parameters": {"edition": 2}},
        {"name": "app", "resource": "app-clone", **log.commands()},
    ]
    (path := tmp_path / "services.yaml").write_text(json.dumps({"services": services}))
    arguments = (
        ("apply", path) if command == "apply" else ("--manifest", path, "restart", "web-clone", "--local")
    )

    assert filed.run(*arguments).code == 0

    assert filed.starts("app-clone") == {"node-0": 1}
    assert log.nodes("before_each", "app-clone") == log.nodes("after_each", "app-clone") == ["node-0"]
    assert "node-0" in log.nodes("health", "app-clone")


def test_recover_takes_its_commands_and_settings_from_the_manifest(filed, manifest, log):
    given = manifest(**log.commands(), primary="skip")
    assert filed.add("store-clone").run(*given, "restart", "store-clone", killed_after=2) is None

    assert filed.run("recover").verdict == (3, "needs-command")
    assert filed.run(*given, "recover").code == 0

    assert filed.starts("store-clone") == {"node-1": 1, "node-2": 1}
    assert log.nodes("after_each") == ["node-1", "node-2"]


def test_the_status_check_runs_the_manifests_health_command(filed, manifest):
    filed.add("web-clone")

    ran = filed.run(*manifest("web-clone", health="test $PCMK_RESTART_NODE != node-1"), "status", "--check")

    assert (ran.code, "node-1" in ran.json["complaint"]) == (3, True)


def test_a_replica_that_is_not_stopped_after_all_goes_back_into_the_balancer(filed, manifest, log):
    taken_out = f"grep -q before_each {log.path}"
    given = manifest(
        **{**log.commands(), "health": f"test $PCMK_RESTART_NODE = node-1 || ! {taken_out}"}, timeout=20
    )

    ran = filed.add("store-clone").run(*given, "restart", "store-clone", "--node", "node-1")

    assert (ran.code, filed.starts("store-clone")) == (3, {})
    assert log.nodes("before_each") == log.nodes("after_each") == ["node-1"]


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["update", "apply"])
def test_a_definition_that_failed_is_tried_again_by_overriding_that_one_reason(filed, manifest, command):
    with_edition(filed, "web-clone").fail("web", "start", "node-0", lambda given: given["edition"] == "2")
    _, path = manifest("web-clone", parameters={"edition": 2})
    change = ("apply", path) if command == "apply" else ("update", "web-clone", "edition=2")
    failed = filed.run(*change)
    filed.faults.clear()

    refused = filed.run(*change)

    assert (failed.verdict, refused.verdict) == ((1, "definition-failed"), (3, "definition-failed"))
    assert "--override definition-failed" in refused.result["message"]
    assert "--force" not in failed.out + refused.out
    assert filed.run(*change, "--override", "peer-not-ready").verdict == (3, "definition-failed")
    filed.log.clear()
    assert filed.run(*change, "--override", "definition-failed").code == 0
    assert filed.starts("web-clone") == ({"node-0": 1} if command == "apply" else EACH_ONCE)
