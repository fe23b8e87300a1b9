"""`apply` and `restart --if-changed`, on a cluster in a file."""

import shlex
import time

import pytest

from tests.engine.test_definitions import editing, manifest
from tests.file_cluster import shape
from tests.files import until_there_is


@pytest.fixture
def config(tmp_path):
    (file := tmp_path / "app.conf").write_text("A")
    return file


def backdate(filed):
    """Pacemaker's history has whole seconds, so make the starts clearly older than what is written next."""
    with filed.editing(configuration=False) as root:
        for each in root.iter("lrm_rsc_op"):
            each.set("last-rc-change", str(int(time.time()) - 5))
    filed.log.clear()
    return filed


def outcome(filed, *arguments):
    return filed.run(*arguments).result["outcome"]


@pytest.mark.parametrize("name", ["proxy-bundle", "multi-clone"])
def test_only_a_real_change_restarts_and_the_hook_follows_once(filed, config, name):
    hooked = config.with_name("hooked")
    path = manifest(backdate(filed.add(name)), resource=name, config=str(config), after=f"echo >>{hooked}")

    assert filed.run("apply", path, "--dry-run").result["because"] == ["config"]
    assert outcome(filed, "apply", path) == "restarted"
    filed.writes.clear()
    config.write_text("# HEADER: just now\nA")

    assert (outcome(filed, "apply", path), filed.writes) == ("unchanged", [])
    assert (filed.starts(name), hooked.read_text()) == ({"node-0": 1}, "\n")


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["web-clone", "multi-clone"])
@pytest.mark.parametrize(
    "between", [("restart", "--local"), ("reload", "--cmd", "true")], ids=lambda each: each[0]
)
def test_a_record_is_void_once_the_replica_may_have_read_other_files(filed, config, name, between):
    command = "restart", name, "--if-changed", config
    backdate(filed.add(name)).run(*command)
    filed.run(between[0], name, *between[1:])
    assert outcome(filed, *command) == "unchanged"  # the files were not touched
    config.write_text("B")
    filed.run(between[0], name, *between[1:])
    backdate(filed)
    config.write_text("A")

    assert outcome(filed, *command) == "restarted"
    assert outcome(filed, *command) == "unchanged"


def test_a_switchover_does_not_void_a_record(filed, config):
    command = "restart", "store-clone", "--if-changed", config
    backdate(filed.add("store-clone")).run(*command)
    filed.run("switchover", "store-clone", "--to", "node-0")
    config.write_text("A")

    assert outcome(filed, *command) == "unchanged"


def test_with_a_ready_made_digest_a_failure_keeps_the_next_resource_from_being_reached(filed):
    filed.add("web-clone", "multi-clone").fail("web", "start", "node-0")

    ran = filed.run("restart", "web-clone", "multi-clone", "--config-hash", "x")

    assert [each["reason"] for each in ran.json["results"]] == ["replica-failed", "not-reached"]


def test_a_restart_that_was_skipped_or_whose_hook_failed_stays_owed(filed, config):
    broken = config.with_name("broken")
    path = manifest(
        backdate(filed.add("web-clone")),
        resource="web-clone",
        config=str(config),
        after=f"test ! -e {broken}",
    )
    filed.set("web-clone", "meta_attributes", is_managed="false")
    assert filed.run("apply", path).verdict == (0, "unmanaged")
    filed.set("web-clone", "meta_attributes", is_managed=None)
    broken.touch()

    assert filed.run("apply", path).verdict == (1, "hook-failed")
    broken.unlink()

    assert [filed.run("apply", path).json["changed"] for _ in range(2)] == [True, False]
    assert filed.starts("web-clone") == {"node-0": 1}


def test_files_that_change_during_the_restart_leave_one_owed(filed, config):
    command = "restart", "web-clone", "--if-changed", config
    backdate(filed.add("web-clone")).run(*command, "--after-each", f"echo B >{config}")

    assert outcome(backdate(filed), *command) == "restarted"


def test_with_reload_a_change_of_config_alone_reloads_and_any_other_reason_restarts(filed, config):
    service = {"resource": "web-clone", "config": str(config), "reload": "true", "check": "true"}
    backdate(filed.add("web-clone"))

    reloaded = filed.run("apply", manifest(filed, **service))
    config.write_text("B")
    restarted = filed.run("apply", manifest(filed, **service, parameters={"edition": 2}))

    assert [each.result["steps"][0]["mechanism"] for each in (reloaded, restarted)] == ["reload", "ban"]
    assert filed.starts("web-clone") == {"node-0": 1}


def test_a_moved_tag_restarts_the_replica_here(filed):
    def podman(node, arguments):
        if arguments[0] == "exec":
            return 127, ""
        running = "sha256:new" if filed.starts("proxy-bundle") else "sha256:old"
        found = [
            f'{{"Image": "{running}", "State": {{"Running": true}}}}' if "podman" in each else '{"Id": "new"}'
            for each in arguments[arguments.index("--") + 1 :]
        ]
        return 0, f"[{','.join(found)}]"

    filed.add("proxy-bundle").programs["podman"] = podman

    assert filed.run("status", "--check").json["complaint"] == "proxy-bundle is outdated on node-0"
    assert filed.run("restart", "--all", "--outdated", "--dry-run").nodes == ["node-0"]
    assert filed.run("apply", manifest(filed, resource="proxy-bundle")).result["because"] == ["image"]
    assert filed.run("status", "--check").code == 0


def test_what_init_has_just_created_is_not_restarted(filed, config):
    create = shlex.join(editing(filed, f"<resources>{shape('web-clone')}</resources>"))

    ran = filed.run("apply", manifest(filed, resource="web", config=str(config), init=f"sleep 1; {create}"))

    assert (ran.verdict, ran.json["changed"], filed.starts("web-clone")["node-0"]) == ((0, None), True, 1)
    assert filed.run("apply", manifest(filed, resource="absent", init="true")).verdict == (
        1,
        "unknown-resource",
    )


def test_what_init_has_created_before_its_files_changed_is_restarted_and_the_result_says_so(filed, config):
    create = shlex.join(editing(filed, f"<resources>{shape('web-clone')}</resources>"))
    started = f"until grep -q web_start_0 {filed.path}; do sleep 0.05; done"
    init = f"{create}; timeout 60 sh -c '{started}'; sleep 1.1; echo B >{config}"

    ran = filed.run("apply", manifest(filed, resource="web", config=str(config), init=init))

    assert (ran.code, filed.starts("web-clone")["node-0"]) == (0, 2)
    assert (ran.result["outcome"], "restarted" in ran.result["message"]) == ("restarted", True)


def test_an_init_without_roll_that_changes_the_definition_counts_as_the_restart(filed):
    change = editing(filed.add("proxy-bundle"), '<bundle id="proxy-bundle"><podman options="-t"/></bundle>')

    ran = filed.run("apply", manifest(filed, resource="proxy-bundle", init=change))

    assert (ran.result["outcome"], "init.roll" in ran.err) == ("restarted", True)
    assert set(filed.starts("proxy-bundle").values()) == {1}


def test_a_failed_init_stops_its_service(filed, config):
    path = manifest(backdate(filed.add("web-clone")), resource="web-clone", config=str(config), init="exit 4")

    assert (filed.run("apply", path).verdict, filed.log, filed.leftovers()) == ((1, "init-failed"), [], [])


def test_cancel_ends_a_run_after_its_init_command(filed, config):
    init = until_there_is(over := config.with_name("over"))
    path = manifest(backdate(filed.add("web-clone")), resource="web-clone", config=str(config), init=init)
    caller = filed.spawn("apply", path)
    filed.sleep(1)

    filed.run("cancel", "web-clone", on="node-1")
    over.touch()

    assert (caller.ends().verdict, filed.log, filed.leftovers()) == ((3, "cancelled"), [], [])


def test_the_timeout_of_an_init_command_is_not_that_of_later_waits(filed, config):
    service = {"resource": "web-clone", "config": str(config), "timeout": 20}
    path = manifest(
        backdate(filed.add("web-clone")), **service, init={"command": "sleep 0.5", "timeout": "1h"}
    )
    filed.after_transition = lambda: (
        filed.actions("web-clone", "stop") and filed.programs.update(cibadmin=lambda *_: (124, ""))
    )
    began = filed.time

    assert filed.run("apply", path).verdict == (5, "no-cluster")
    assert filed.time - began < 60
