"""The Ansible collection, on saved files."""

import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from pcmk_restart import __version__
from pcmk_restart.cli.commands import cli as command_line
from tests.ansible_support import COLLECTION, MODULE, Ansible, task

CHECKOUT = Path(__file__).parent.parent
SOURCE = COLLECTION / "plugins/modules/run.py"
COMMAND = [sys.executable, "-m", "pcmk_restart"]
HERE = {"here": sys.executable}


def saved(name="healthy"):
    return {
        "cib": str(CHECKOUT / f"fixtures/cib/{name}.cib.xml"),
        "crm_mon": str(CHECKOUT / f"fixtures/cib/{name}.mon.xml"),
    }


@pytest.fixture(scope="module")
def ansible(tmp_path_factory):
    return Ansible(tmp_path_factory.mktemp("ansible"))


@pytest.fixture(scope="module")
def source():
    return runpy.run_path(str(SOURCE))


@pytest.fixture
def module(tmp_path):
    """Runs the module without a controller, which is several times quicker."""

    def run(dry=False, **options):
        arguments = {"executable": COMMAND, **options, "_ansible_check_mode": dry, "_ansible_no_log": True}
        (tmp_path / "arguments.json").write_text(json.dumps({"ANSIBLE_MODULE_ARGS": arguments}))
        done = subprocess.run(
            [sys.executable, SOURCE, tmp_path / "arguments.json"],
            env={**os.environ, "PCMK_RESTART_LOCAL_NODE": "controller-1"},
            input="",
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not done.stderr
        return {"failed": False, "changed": False, **json.loads(done.stdout)}

    return run


def nodes(result):
    return [step["node"] for outcome in result["outcomes"] for step in outcome["steps"]]


def test_the_archive_holds_the_collection_at_the_package_version(ansible):
    with tarfile.open(ansible.archive) as archive:
        files = {member.name for member in archive if member.isfile()}
        assert archive.extractfile("LICENSE").read() == (CHECKOUT / "LICENSE").read_bytes()
    assert ansible.archive.name == f"pcmk_restart-cluster-{__version__}.tar.gz"
    assert files == {
        *("FILES.json", "MANIFEST.json", "LICENSE", "README.md", "meta/runtime.yml"),
        *("playbooks/patch.yml", "playbooks/restart.yml", "playbooks/tasks/reboot.yml"),
        *("playbooks/tasks/canary.yml", "playbooks/templates/report.j2", "plugins/modules/run.py"),
    }


def test_ansible_doc_shows_each_option_as_the_module_takes_it(ansible, source):
    assert "max_unavailable" in ansible.run("doc", MODULE)
    assert "WARNING" not in ansible.output
    documented = json.loads(ansible.run("doc", "--json", MODULE))[MODULE]["doc"]["options"]
    assert all(option.pop("description") for option in documented.values())
    for option in documented.values():
        option.pop("version_added", None)
        option.pop("version_added_collection", None)
    taken = source["ARGUMENTS"].items()
    assert documented == {name: {k: v for k, v in each.items() if k != "no_log"} for name, each in taken}


def test_the_module_offers_every_option_of_the_commands(source):
    assert set(source["TAKES"]) == set(command_line.commands) - {"tripleo", "observe"}
    for command, taken in source["TAKES"].items():
        plurals = {name: f"{name}s" for name in ("resource", "node", "mount", "unmount")}
        spellings = {**plurals, "pairs": "parameters"}
        names = (each.opts[0].lstrip("-").replace("-", "_") for each in command_line.commands[command].params)
        offered = {spellings.get(name, name) for name in names}
        assert offered - {"json", "dry_run", "format"} == set(taken)
        assert ("dry_run" in offered) == (command in source["WITH_DRY_RUN"])


def test_the_examples_are_valid_tasks(source):
    from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

    pages = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/ansible.md").read_text(), re.DOTALL)
    assert pages
    for text in (source["EXAMPLES"], *pages):
        for example in yaml.safe_load(text):
            checked = ArgumentSpecValidator(source["ARGUMENTS"]).validate(example[MODULE])
            given = {name: checked.validated_parameters[name] for name in source["ARGUMENTS"]}
            assert not checked.error_messages
            assert not source["misuse"]({name: value for name, value in given.items() if value is not None})


@pytest.mark.long
def test_a_playbook_sees_changes_diffs_warnings_and_failures(ansible, tools):
    common = {"executable": COMMAND, **saved()}
    service = {"name": "proxy", "resource": "proxy-bundle", "bundle": {"image": "localhost/ha:v2"}}
    tasks = [
        task("status", command="status", **common),
        task("plan", command="restart", resource="kv-bundle", local=False, health_cmd="true", **common),
        task("define", command="apply", services=[service], **common),
        task("typo", command="restart", resource="galera-bundel", **common),
    ]

    ran = ansible.play(HERE, {"tasks": tasks}, "--check", "--diff", code=2)

    assert {name: (hosts["here"]["changed"], hosts["here"]["failed"]) for name, hosts in ran.items()} == {
        "status": (False, False),
        "plan": (True, False),
        "define": (True, False),
        "typo": (False, True),
    }
    assert re.search(r"^proxy-bundle:\n(.*\n)*.*localhost/ha:v2", ansible.output, re.MULTILINE)
    assert "[WARNING]: kv-bundle: Would run the health command" in ansible.output
    assert "Did you mean galera-bundle" in ran["typo"]["here"]["msg"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["controller-1"]),
        ({"nodes": ["controller-2", "controller-0"]}, ["controller-0", "controller-2"]),
        ({"local": False}, ["controller-1", "controller-0", "controller-2"]),
    ],
)
def test_a_restart_is_of_this_nodes_replica_unless_widened(module, tools, options, expected):
    result = module(dry=True, command="restart", resources="mq-bundle", **options, **saved())
    assert (nodes(result), result["changed"], result["reason"]) == (expected, True, None)


def test_every_option_of_restart_is_understood_by_the_command(module, tools):
    options = {"strategy": "all-at-once", "primary": "in-place", "max_unavailable": 3, "health_cmd": "-x"}
    options |= {
        "min_healthy": 0,
        "timeout": "2min",
        "allow_collateral": True,
        "force": True,
        "parallel": True,
    }
    result = module(dry=True, command="restart", resources="mq-bundle", local=False, **options, **saved())
    assert [step["mechanism"] for step in result["outcomes"][0]["steps"]] == ["ban"] * 3


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "mechanisms"),
    [
        (
            {"command": "reload", "resource": "proxy-bundle", "signal": "USR2", "check_cmd": "true"},
            ["reload"],
        ),
        ({"command": "reload", "resource": "mq-bundle", "cmd": "true", "comment": "-why"}, ["reload"]),
        ({"command": "switchover", "resource": "kv-bundle", "to": "controller-2"}, ["switchover"]),
        ({"command": "drain", "node": "controller-0", "timeout": 60}, ["standby"]),
        ({"command": "undrain", "node": "controller-0"}, []),
        ({"command": "restart", "all": True, "outdated": True, "before_each": "a", "after_each": "b"}, []),
        (
            {"command": "update", "resource": "mq-bundle", "mounts": ["/a:/a:ro"], "unmounts": "/b"},
            ["ban"] * 3,
        ),
        ({"command": "update", "resource": "mq-bundle", "container_options": ""}, ["ban"] * 3),
    ],
)
def test_each_command_that_changes_something_plans_in_check_mode(module, tools, options, mechanisms):
    result = module(dry=True, **options, **saved())
    assert (result["failed"], result["changed"]) == (False, bool(mechanisms)), result["msg"]
    assert [step["mechanism"] for each in result["outcomes"] for step in each["steps"]] == mechanisms


def test_check_mode_asks_a_live_cluster_for_a_dry_run(module):
    echo = ["sh", "-c", 'echo "$@"', "sh"]
    options = {"command": "update", "resource": "web", "parameters": {"a": None, "b": True, "c": 0}}
    said = [module(dry=dry, executable=echo, **options)["stdout"] for dry in (True, False)]
    assert said == ["update --json --dry-run -- web a= b=true c=0\n", "update --json -- web a= b=true c=0\n"]


@pytest.mark.long
def test_update_shows_its_diff_and_no_secret(ansible, tools):
    common = {"command": "update", "resource": "galera-bundle", **saved()}
    parameters = {"check_passwd": "sesame", "open_files_limit": 1, "datadir": "x://me:mellon@there"}
    tattler = ["sh", "-c", "for word; do case $word in *passwd=*) echo $word;; esac; done", "sh"]
    tasks = [
        task("plan", executable=COMMAND, parameters=parameters, **common),
        task("misuse", {"ignore_errors": True}, executable=COMMAND, parameters=parameters, step=1, **common),
        task("crash", executable=tattler, parameters=parameters, **common),
    ]

    ran = ansible.play(HERE, {"tasks": tasks}, "--check", "--diff", "-vvv", code=2)

    assert "+ parameter open_files_limit: 1\n" in ansible.output
    assert "+ parameter check_passwd: ***\n" in ansible.output
    assert "controller-1" in nodes(ran["plan"]["here"])
    assert "check_passwd=" in ran["crash"]["here"]["msg"]
    assert not re.search("sesame|mellon", ansible.output + json.dumps(ran))


def test_status_with_check_fails_and_says_why(module):
    result = module(command="status", check=True, resources="mq-bundle", **saved("node-standby"))
    assert (result["failed"], result["rc"], result["reason"]) == (True, 3, "not-ready")
    assert result["msg"] == "Not ready: mq-bundle is degraded."
    assert not module(command="status", check=True, **saved())["failed"]


def test_history_returns_the_runs(module, filed):
    filed.add("single").run("restart", "single", "--comment", "new kernel")
    result = module(dry=True, command="history", cib=str(filed.path))
    assert not result["changed"]
    assert [(each["resource"], each["comment"]) for each in result["runs"]] == [("single", "new kernel")]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("fault", "last"), [("drain", 1), ("patch", 2), ("reboot", 3), ("undrain", 4), ("", 8)]
)
def test_the_patch_playbook_takes_one_node_at_a_time_and_stops_at_a_failure(ansible, tmp_path, fault, last):
    log, program = tmp_path / "log", tmp_path / "program"
    answer = {"schema": 1, "changed": True, "results": []}
    cluster = {"dc": "a", "quorum": True, "nodes": [], "warnings": []}
    program.write_text(
        f"""#!/bin/sh
        [ $1 = status ] && exec echo '{json.dumps({"schema": 1, "cluster": cluster, "resources": []})}'
        for node; do :; done
        case "$*" in *--dry-run*|*--preflight*) exec echo '{json.dumps(answer)}';; esac
        echo $1 $node >>{log}; echo '{json.dumps(answer)}'; [ $1 != '{fault}' ]"""
    )
    program.chmod(0o755)
    given = {"pcmk_restart_executable": [str(program)], "patch_canary_seconds": 0}
    for name in ("patch", "reboot"):
        given[f"{name}_tasks"] = str(tmp_path / f"{name}.yml")
        command = f"{program} {name} {{{{ inventory_hostname }}}}"
        (tmp_path / f"{name}.yml").write_text(json.dumps([{"ansible.builtin.command": command}]))
    hosts = dict.fromkeys("ab", sys.executable)

    ansible.play(hosts, "pcmk_restart.cluster.patch", "-e", json.dumps(given), code=2 if fault else 0)

    whole = [f"{what} {node}" for node in "ab" for what in ("drain", "patch", "reboot", "undrain")]
    assert log.read_text().splitlines() == whole[:last]


def test_a_plan_on_files_is_no_change_outside_check_mode(module, tools):
    result = module(command="restart", resources="mq-bundle", **saved())
    assert (result["outcomes"][0]["outcome"], result["changed"]) == ("planned", False)


def test_a_node_without_a_replica_is_unchanged(module, tools):
    result = module(dry=True, command="restart", resources="volume", nodes="controller-0", **saved())
    assert (result["failed"], result["changed"], result["reason"]) == (False, False, "not-here")


def test_a_refusal_fails_check_mode_with_its_reason(module, tools):
    result = module(dry=True, command="restart", resources="mq-bundle", **saved("cluster-maintenance"))
    assert (result["failed"], result["changed"]) == (True, False)
    assert (result["rc"], result["reason"]) == (3, "maintenance")
    assert "maintenance" in result["msg"]


@pytest.mark.parametrize("strict", [False, True])
def test_apply_warns_of_a_skipped_service_or_fails_if_strict(module, tools, tmp_path, strict):
    (tmp_path / "manifest.yaml").write_text("services: [{name: mq, resource: mq-bundle, step: 0}]")
    options = {"manifest": str(tmp_path / "manifest.yaml"), "step": 0, "strict": strict}
    result = module(dry=True, command="apply", **options, **saved("cluster-maintenance"))
    assert (result["failed"], result["changed"], result["reason"]) == (strict, False, "maintenance")
    assert ("left for a later run" in str(result.get("warnings"))) != strict


def test_services_in_the_task_are_validated_like_a_manifest(module):
    result = module(command="apply", services=[{"name": "größe 🙂", "resorce": "mq-bundle"}], **saved())
    assert (result["failed"], result["reason"]) == (True, "bad-manifest")
    assert "resorce" in result["msg"]


def test_a_manifest_or_the_tasks_services_reach_every_command(module):
    echo = ["sh", "-c", 'echo "$@"; cat', "sh"]
    common = {"command": "drain", "node": "a", "executable": echo}
    services = [{"name": "db", "resource": "galera-bundle", "before_each": "take-out"}]

    by_path = module(manifest="/etc/services.yaml", override=["node-bound", "cannot-ask"], **common)
    in_task = module(services=services, **common)

    overrides = "--override=node-bound --override=cannot-ask"
    assert by_path["stdout"] == f"--manifest=/etc/services.yaml drain --json {overrides} -- a\n"
    arguments, _, given = in_task["stdout"].partition("\n")
    assert (arguments, json.loads(given)) == ("--manifest=- drain --json -- a", {"services": services})


def test_status_sums_up_the_cluster(module, tools):
    result = module(command="status", resources="mq-bundle", **saved("node-standby"))
    assert (result["failed"], result["changed"], result["ready"]) == (False, False, False)
    assert result["msg"].endswith("2 of 3 nodes online. mq-bundle is degraded, 2 of 3 replicas serve.")
    assert module(command="status", **saved())["ready"]


def test_status_fails_with_the_commands_own_message(module, tmp_path):
    result = module(command="status", crm_mon=str(tmp_path / "absent.xml"))
    assert (result["failed"], result["rc"], result["reason"]) == (True, 2, "bad-file")
    assert "absent.xml" in result["msg"]


def test_wait_is_never_a_change(module, tools):
    options = {"command": "wait", "resource": "kv-bundle", "role": "Promoted", **saved()}
    primary, other = module(node="controller-0", **options), module(dry=True, local=True, **options)
    assert (primary["failed"], primary["changed"]) == (False, False)
    assert (other["failed"], other["changed"], other["reason"]) == (True, False, "not-ready")


@pytest.mark.parametrize("name", ["--dry-run", "$HOME", "~", "a b; c"])
def test_a_name_reaches_the_command_as_written(module, name):
    result = module(command="restart", resources=[name], **saved())
    assert result["reason"] == "unknown-resource"
    assert repr(name) in result["msg"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"command": "restart"}, "restart needs resources"),
        ({"command": "recover", "resources": []}, "resources is empty"),
        ({"command": "restart", "resources": "x", "nodes": [], "local": False}, "nodes is empty"),
        ({"command": "restart", "resources": "x", "if_changed": ""}, "if_changed is empty"),
        ({"command": "restart", "resources": "x", "config_hash": ""}, "config_hash is empty"),
        ({"command": "restart", "resources": "x", "config_hash": "1", "local": False}, "this node only"),
        ({"command": "restart", "resources": "x", "nodes": "a", "local": True}, "not both"),
        ({"command": "restart", "resources": "x", "strategy": "all-at-once"}, "Add local: false"),
        ({"command": "restart", "resources": "x", "timeout": "soon"}, "'soon' is not a duration"),
        ({"command": "restart", "resources": "x", "step": 0}, "restart does not take step"),
        ({"command": "apply"}, "either manifest or services"),
        ({"command": "apply", "manifest": "m", "services": []}, "either manifest or services"),
        ({"command": "wait", "resources": "x,y"}, "wait takes one resource"),
        ({"command": "update", "resources": "x,y", "rollback": True}, "update takes one resource"),
        ({"command": "update", "resources": "x", "parameters": {"a": [1]}}, "a single value"),
        ({"command": "update", "resources": "x", "image": ""}, "image is empty"),
        ({"command": "drain", "node": "a", "after_each": "x"}, "drain does not take after_each"),
        ({"command": "drain", "node": "a", "override": "no-quorum"}, "not a reason that can be overridden"),
        ({"command": "drain", "node": "a", "manifest": "m", "services": []}, "not both"),
        ({"command": "switchover"}, "switchover needs resources"),
        ({"command": "drain"}, "exactly one node"),
        ({"command": "undrain", "nodes": "a,b"}, "exactly one node"),
    ],
)
def test_misuse_is_named(module, options, complaint):
    result = module(**options, **saved())
    assert (result["failed"], result["changed"], result["reason"]) == (True, False, "bad-usage")
    assert complaint in result["msg"]


@pytest.mark.parametrize(
    ("executable", "complaint"),
    [
        (["no-such-program"], "Cannot find no-such-program"),
        (
            ["sh", "-c", "echo no such image >&2; exit 125"],
            "exited with 125 and gave no result. It last said: no such",
        ),
        (["true"], "gave no result"),
        (["sh", "-c", "echo '{\"schema\": 2}'"], "schema 2"),
    ],
)
def test_a_command_that_gives_no_usable_answer_fails_the_task(module, executable, complaint):
    result = module(command="status", executable=executable)
    assert result["failed"]
    assert complaint in result["msg"]
