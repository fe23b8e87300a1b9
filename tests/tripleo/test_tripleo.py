"""What the stand-ins for TripleO's scripts decide, as plans on saved clusters."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from pcmk_restart.cli import commands
from pcmk_restart.cli.commands import run
from pcmk_restart.engine.report import step_report
from pcmk_restart.errors import InputError
from pcmk_restart.system import ipc
from pcmk_restart.system.tools import NOT_QUORATE
from pcmk_restart.tripleo.hiera import Hiera
from pcmk_restart.tripleo.scripts import Settings
from tests.file_cluster import Caller

CHECKOUT = Path(__file__).parents[2]
FIXTURES = CHECKOUT / "fixtures/cib"
NODES = ["controller-0", "controller-1", "controller-2"]
MINOR = {"TRIPLEO_MINOR_UPDATE": "true"}
STRICT = {"PCMK_RESTART_STRICT_EXIT": "true"}
MYSQL = "restart-bundle mysql galera galera-bundle Master"
MQ = "restart-bundle rabbitmq mq mq-bundle Started"
KV = "restart-bundle redis kv kv-bundle Slave Master"
VOLUME = "restart-bundle cinder_volume volume volume _ Started"
MUTEX = "mutex-restart-bundle --lock rabbitmq mq mq-bundle Started"

HIERA = """\
---
:backends:
  - json
:json:
  :datadir: {datadir}
:hierarchy:
  - '"%{{::uuid}}"'
  - heat_config_%{{::deploy_config_name}}
  - extraconfig
  - '%{{::osfamily}}'
  - all_nodes  # has the keys
  - vip_data
:merge_behavior: deeper
"""

# The call, and the names in the fixtures that stand for its resource and its bundle.
RABBITMQ = {"mq": "rabbitmq"}
OVN = {"kv-bundle": "ovn-dbs-bundle", "kv": "ovndb_servers"}
REAL_CALLS = [
    ("mysql galera galera-bundle Master", {}),
    ("oslo_messaging_rpc rabbitmq rabbitmq-bundle Started", RABBITMQ),
    ("oslo_messaging_notify rabbitmq rabbitmq-bundle Started", RABBITMQ),
    ("rabbitmq rabbitmq rabbitmq-bundle Started", RABBITMQ),
    ("redis redis redis-bundle Slave Master", {"kv": "redis"}),
    ("redis redis redis-bundle Unpromoted Promoted", {"kv": "redis"}),
    ("haproxy haproxy-bundle haproxy-bundle Started", {"proxy": "haproxy"}),
    ("ovn_dbs ovndb_servers ovn-dbs-bundle Slave Master", OVN),
    ("ovn_dbs ovndbs_servers ovn-dbs-bundle Slave Master", OVN),
    *(
        (f"{service} {name} {name} _ Started", {"volume": name})
        for service in ("cinder_volume", "cinder_backup", "manila_share")
        for name in [f"openstack-{service.replace('_', '-')}"]
    ),
]


class Said(NamedTuple):
    code: int
    out: str
    err: str
    together: list  # for each step of the plan, the nodes whose replicas stop at once

    @property
    def steps(self):
        """The node of each planned restart."""
        return re.findall(r"^  \d+ +\S+ +(\S+) +\(restarts\)", self.out, re.M)

    @property
    def did_nothing(self):
        return self.code == 0 and "planned" not in self.out


@pytest.fixture
def hiera(tmp_path):
    """Writes a level of a hierarchy in which controller-0 bootstraps every service."""
    (tmp_path / "hiera.yaml").write_text(HIERA.format(datadir=tmp_path))

    def write(level, **keys):
        (tmp_path / f"{level}.json").write_text(json.dumps(keys))

    bootstrap = {f"{call.split()[0]}_short_bootstrap_node_name": "controller-0" for call, _ in REAL_CALLS}
    write("all_nodes", stack_action="UPDATE", **bootstrap)
    return write


@pytest.fixture
def script(tools, hiera, tmp_path, monkeypatch, capsys):
    def call(line, env=None, *, on="controller-0", saved="healthy", rename=None, edit=lambda text: text):
        files = []
        for option, kind in (("--cib", "cib"), ("--crm-mon", "mon")):
            text = (FIXTURES / f"{saved}.{kind}.xml").read_text()
            for old, new in (rename or {}).items():
                text = re.sub(rf"\b{old}(?![a-z])", new, text)
            (tmp_path / f"{kind}.xml").write_text(edit(text))
            files += [option, str(tmp_path / f"{kind}.xml")]
        if rename:  # A bundle's name is in its containers' parameters, so let Pacemaker restart them.
            settled = tmp_path / "settled.xml"
            simulate = ["crm_simulate", "--simulate", "--xml-file", files[1], "--save-output", settled]
            subprocess.run(simulate, check=True, capture_output=True, timeout=120)
            files = ["--cib", str(settled)]
        usual = {"PCMK_RESTART_HIERA_CONFIG": str(tmp_path / "hiera.yaml"), "PCMK_RESTART_LOCAL_NODE": on}
        together, planned = [], step_report.planned

        def noting(session, request, result, steps, rival):
            together.extend(sorted(step.hosts) for step in steps)
            return planned(session, request, result, steps, rival)

        with monkeypatch.context() as patch:
            patch.setattr(step_report, "planned", noting)  # the printed plan does not tell them apart
            for name, value in {**usual, **(env or {})}.items():
                patch.setenv(name, value)
            code = run([*files, "tripleo", *(line.split() if isinstance(line, str) else line)])
        return Said(code, *capsys.readouterr(), together)

    return call


@pytest.mark.sampled
@pytest.mark.parametrize(("call", "rename"), REAL_CALLS, ids=[call for call, _ in REAL_CALLS])
def test_each_real_call_in_each_kind_of_update(script, call, rename):
    minor = script(f"restart-bundle {call}", MINOR, on="controller-1", rename=rename)
    mutex = script(f"mutex-restart-bundle --lock {call}", on="controller-1", rename=rename)
    stack = script(f"restart-bundle {call}", rename=rename)
    wait = script(["wait-bundle", *call.split()[1:]], STRICT, on="controller-1", rename=rename)

    assert (minor.code, mutex.code, stack.code, wait.code) == (0, 0, 0, 0)
    assert minor.steps == mutex.steps == ["controller-1"]
    everywhere = ["controller-1"] if "volume" in rename else NODES
    assert sorted(stack.steps) == list(everywhere)
    assert stack.together == [everywhere]
    assert wait.out.startswith("ready")
    assert ("not ovndbs_servers" in minor.err) == ("ovndbs_servers" in call)


@pytest.mark.parametrize(("line", "env"), [(MQ, MINOR), (MQ, {}), (MUTEX, {})])
@pytest.mark.parametrize("saved", ["bundle-disabled", "bundle-unmanaged", "cluster-maintenance"])
def test_a_disabled_or_unmanaged_bundle_is_left_alone_even_with_strict_exit_codes(script, saved, line, env):
    said = script(line, {**env, **STRICT}, saved=saved)
    assert said.did_nothing
    assert re.match("skipped: .* is (disabled|unmanaged)", said.out)


@pytest.mark.parametrize(("line", "env"), [(MQ, MINOR), (MQ, {}), (MUTEX, {})])
def test_a_container_is_not_killed_under_an_unmanaged_service(script, line, env):
    said = script(line, env, saved="inner-unmanaged")
    assert said.did_nothing
    assert "killed under the service" in said.err
    assert script(line, {**env, **STRICT}, saved="inner-unmanaged").code == 3


@pytest.mark.parametrize("value", ["true", "True", "TRUE"])
def test_a_minor_update_restarts_this_replica_and_needs_no_hiera(script, value):
    env = {"TRIPLEO_MINOR_UPDATE": value, "PCMK_RESTART_HIERA_CONFIG": "/nonexistent"}
    assert script(MYSQL, env, on="controller-2").steps == ["controller-2"]


def test_bundles_under_docker_restart_in_the_same_way(script):
    assert script(MQ, MINOR, rename={"podman": "docker"}).steps == ["controller-0"]


@pytest.mark.parametrize("value", ["", "false", "yes", "1"])
def test_anything_but_true_is_a_stack_update(script, value):
    assert script(MYSQL, {"TRIPLEO_MINOR_UPDATE": value}).together == [NODES]


def test_a_minor_update_never_touches_a_replica_elsewhere(script):
    said = script(VOLUME, {**MINOR, **STRICT}, on="controller-0")
    assert said.did_nothing
    assert "runs on controller-1" in said.out


def test_a_minor_update_cleans_up_where_its_replica_failed(script):
    said = script(MQ, MINOR, on="controller-1", saved="container-start-failed")
    assert said.steps == ["controller-1"]
    assert "restarted by clearing its failure" in said.out


def test_a_minor_update_goes_ahead_with_a_warning_where_restart_would_refuse(script):
    said = script(MYSQL, MINOR, on="controller-1", saved="node-standby")
    assert said.steps == ["controller-1"]
    assert "Going ahead all the same" in said.out


def test_a_stack_update_goes_ahead_with_a_warning_past_the_guard_of_an_agent(script, hiera):
    hiera("extraconfig", mysql_short_bootstrap_node_name="controller-1")
    said = script(MYSQL, on="controller-1", saved="node-standby")
    assert said.together == [["controller-1", "controller-2"]]
    assert "Going ahead all the same: After a full stop Galera" in said.out


def test_a_primary_hands_over_first_if_a_peer_can_take_over(script):
    assert "kv-bundle (primary)  controller-0  controller-1" in script(KV, MINOR).out

    alone = script(
        KV, MINOR, edit=lambda text: text.replace('"master-kv" value="5"', '"master-kv" value="-1"')
    )

    assert alone.steps == ["controller-0"]
    assert "controller-0  controller-1" not in alone.out
    assert "restarts as the primary" in alone.err


@pytest.mark.parametrize(
    ("action", "exists", "restarts"),
    [
        ("CREATE", None, False),
        ("CREATE", "", False),
        ("CREATE", "true", True),
        ("UPDATE", None, True),
        ("UPDATE", "false", False),
        ("UPDATE", "False", False),
    ],
)
def test_the_first_deployment_is_told_by_the_variable_or_else_by_hiera(
    script, hiera, action, exists, restarts
):
    hiera("extraconfig", stack_action=action)
    said = script(MQ, {} if exists is None else {"TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS": exists})
    assert said.code == 0
    assert bool(said.steps) == restarts
    assert ("first deployment" in said.out) != restarts


def test_with_neither_the_variable_nor_a_stack_action_nothing_restarts_as_in_wallaby(script, hiera):
    hiera("all_nodes", rabbitmq_short_bootstrap_node_name="controller-0")
    said = script(MQ, STRICT)
    assert said.did_nothing
    assert "TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS" in said.out
    assert script(MQ, {"TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS": "True"}).together == [NODES]
    assert script(MQ, MINOR).together == [["controller-0"]]


def test_the_call_with_two_arguments_names_the_bundle_first(script, hiera):
    line = "restart-bundle mq-bundle rabbitmq"
    hiera("all_nodes", rabbitmq_short_bootstrap_node_name="controller-0")
    minor = script(line, {**MINOR, **STRICT}, on="controller-2")
    assert (minor.code, minor.together, minor.err) == (0, [["controller-2"]], "")
    assert script(line).together == [NODES]
    assert script(line, on="controller-1").did_nothing


@pytest.mark.parametrize("env", [MINOR, {}])
def test_the_call_with_two_arguments_may_come_before_the_bundle_exists(script, env):
    said = script("restart-bundle rabbitmq-bundle rabbitmq", {**env, **STRICT})
    assert said.did_nothing
    assert "rabbitmq-bundle does not exist yet" in said.out


class Tripleo(Caller):
    """A call on a cluster in a file. `broken` gives the exit code of each tool that is to fail."""

    def __init__(self, cluster, line, broken=lambda argv: 0):
        self._broken = broken
        super().__init__(cluster, "node-0", ["tripleo", *line.split()])

    def run(self, argv, timeout, data=b"", env=None):
        if code := self._broken(argv):
            return subprocess.CompletedProcess(argv, code, b"", b"out of order")
        return super().run(argv, timeout, data, env)


@pytest.fixture
def minor(filed, monkeypatch):
    """A cluster in a file, in a minor update."""
    monkeypatch.setenv("TRIPLEO_MINOR_UPDATE", "true")
    monkeypatch.setenv("PCMK_RESTART_TIMEOUT", "30")
    monkeypatch.setattr(ipc, "_named_sockets", dict)
    # These commands take no --json.
    monkeypatch.setattr(commands, "run", lambda words, machine: run([words[0], *words[2:]], machine))
    return filed.add("mq-bundle")


@pytest.mark.parametrize("when", ["always", "writing", "stopped"])
def test_a_broken_tool_fails_a_minor_update(minor, when):
    def broken(argv):
        is_due = {
            "always": True,
            "writing": "--modify" in argv,
            "stopped": minor.actions("mq-bundle", "stop"),
        }
        return int(argv[0] == "cibadmin" and bool(is_due[when]))

    ran = Tripleo(minor, MQ, broken).ends()

    assert ran.code == 1
    assert "cibadmin failed with exit code 1: out of order" in ran.err


@pytest.mark.parametrize(
    ("line", "setting"),
    [
        (MQ, "PCMK_RESTART_TIMEOUT"),
        (MUTEX, "PCMK_RESTART_TIMEOUT"),
        ("wait-bundle store store-clone Master _ node-2", "PCMK_RESTART_TIMEOUT"),
        ("wait-bundle store store-clone Master _ node-2 5", "the argument TIMEOUT"),
    ],
)
def test_a_timeout_names_the_scripts_own_setting(minor, line, setting):
    ran = Tripleo(minor.add("store-clone"), line, lambda argv: int("--modify" in argv)).ends()
    assert f"allow longer, use {setting}." in ran.err


@pytest.mark.parametrize("is_quorate", [True, False], ids=["quorate", "just-cut-off"])
def test_a_minor_update_clears_failures_only_with_quorum(minor, is_quorate):
    minor.fail("single", "start", "node-0")
    minor.add("single", '<rsc_location id="home" rsc="single" node="node-0" score="10"/>')
    minor.faults.clear()

    def broken(argv):
        return NOT_QUORATE * ("--quorum" in argv and not is_quorate)

    ran = Tripleo(minor, "restart-bundle it single single Started", broken).ends()

    has_failed = bool(minor.root.xpath("status//nvpair[starts-with(@name, 'fail-count-single')]"))
    assert (ran.code, has_failed) == (0, not is_quorate)


def test_a_broken_replica_does_not_fail_a_minor_update(minor):
    minor.fail("mq", "start", "node-0")
    ran = Tripleo(minor, MQ).ends()
    assert (ran.code, minor.starts("mq-bundle")) == (0, {"node-0": 1})
    assert "failed: " in ran.err


@pytest.mark.parametrize(("line", "said"), [(MQ, "not running"), (MUTEX, "No cluster runs")])
def test_a_node_without_a_cluster_does_not_fail_a_minor_update(minor, line, said):
    ran = Tripleo(minor, line, lambda argv: 102).ends()
    assert (ran.code, said in ran.out + ran.err) == (0, True)


def test_the_first_deployment_and_other_nodes_do_not_even_look_at_the_cluster(script):
    first = {"TRIPLEO_HA_WRAPPER_RESOURCE_EXISTS": "false"}
    assert script(MQ, first, edit=lambda text: "not XML").did_nothing
    assert script(MQ, on="controller-1", edit=lambda text: "not XML").did_nothing
    assert script(MQ, edit=lambda text: "not XML").code == 1


def test_the_bootstrap_node_differs_by_service_and_ignores_case_and_domain(script, hiera):
    hiera("extraconfig", redis_short_bootstrap_node_name="CONTROLLER-2")
    assert script(KV, on="controller-2.example.test").steps
    assert script(KV, on="controller-0").did_nothing
    assert script(MQ, on="controller-0").steps


def test_a_service_that_hiera_does_not_know_restarts_nothing_and_says_so(script):
    line = MQ.replace("rabbitmq", "rabitmq")
    said = script(line)
    assert said.did_nothing
    assert "rabitmq_short_bootstrap_node_name" in said.err
    assert script(line, STRICT).code == 3


def test_a_stack_update_can_roll_instead(script):
    said = script(MYSQL, {"PCMK_RESTART_STACK_STRATEGY": "rolling"})
    assert said.steps == list(NODES)
    assert said.together == [[node] for node in NODES]


def test_an_unknown_bundle_stops_a_stack_update_but_not_a_minor_one(script):
    line = "restart-bundle mysql galera galara-bundle Master"
    assert [script(line, env).code for env in (MINOR, {}, {**MINOR, **STRICT})] == [0, 1, 2]
    assert "Did you mean galera-bundle" in script(line, MINOR).err


@pytest.mark.parametrize(("value", "waits"), [("{later}", True), ("{earlier}", False), ("soon", False)])
def test_a_plan_tells_of_a_lock_that_has_not_expired(script, value, waits):
    name, now = "rabbitmq-restart-lock", int(time.time())
    value = "controller-2:" + value.format(later=now + 300, earlier=now - 5)
    pair = f'<nvpair id="{name}-pair" name="{name}" value="{value}"/>'
    lock = f'<cluster_property_set id="{name}">{pair}</cluster_property_set></crm_config>'
    said = script(MUTEX, edit=lambda text: text.replace("</crm_config>", lock))
    assert said.steps == ["controller-0"]
    assert (f"controller-2 holds {name}" in said.out) == waits


@pytest.mark.parametrize(
    ("saved", "arguments", "ready"),
    [
        ("healthy", ["kv", "kv-bundle", "Slave", "Master"], True),  # it has ANYWHERE_ROLE already
        ("healthy", ["kv", "kv-bundle", "Slave", "Master", "controller-1"], True),
        ("healthy", ["kv", "kv-bundle", "Master", "", "", "5"], True),
        ("healthy", ["kv", "kv-bundle", "Master", "_", "controller-1"], False),
        ("healthy", ["volume", "volume", "_", "Started"], True),
        ("healthy", ["volume", "volume", "Started"], False),
        ("healthy", ["mq", "mq-bundle", "Master"], True),  # not promotable: a warning
        ("healthy", ["mq", "mq-bundle", "Started", "", "controller-9"], False),
        ("one-galera-unpromoted", ["galera", "galera-bundle", "Master"], True),
        ("one-galera-unpromoted", ["galera", "galera-bundle", "Master", "", "controller-2"], False),
        ("promote-blocked", ["galera", "galera-bundle", "Master", "", "controller-2"], False),
        ("inner-start-failed", ["mq", "mq-bundle", "Started", "", "controller-1"], False),
        ("bundle-disabled", ["mq", "mq-bundle", "Started"], False),
        ("bundle-unmanaged", ["mq", "mq-bundle", "Started"], False),
    ],
)
def test_waiting_exits_with_0_whatever_it_finds_unless_strict(script, saved, arguments, ready):
    said = script(["wait-bundle", *arguments], saved=saved)
    assert said.code == 0
    assert said.out.startswith("ready") == ready
    assert (script(["wait-bundle", *arguments], STRICT, saved=saved).code == 0) == ready


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["wait-bundle", "", "mq-bundle", "Started"], {}, "RESOURCE is empty"),
        (["wait-bundle", "mq", "", "Started"], {}, "BUNDLE is empty"),
        (["wait-bundle", "mq", "mq-bundle", "Primary"], {}, "'Primary' is not a role"),
        (["wait-bundle", "mq", "mq-bundle", "Started", "Stopped"], {}, "'Stopped' is not a role"),
        (["wait-bundle", "mq", "mq-bundle", "_", "_"], {}, "no role"),
        (["wait-bundle", "mq", "mq-bundle", ""], {}, "no role"),
        (["wait-bundle", "mq", "mq-bundle", "Started", "", "", "-1"], {}, "TIMEOUT"),
        (["wait-bundle", "mq"], {}, "Usage"),
        (["restart-bundle"], MINOR, "Usage"),
        (["restart-bundle", "rabbitmq", "mq", "mq-bundle"], MINOR, "Usage"),
        (["restart-bundle", "", "rabbitmq"], MINOR, "BUNDLE is empty"),
        ([*MQ.split(), "_", "more"], MINOR, "Usage"),
        ([*MQ.split(), "--json"], MINOR, "Usage"),
        (MUTEX.replace("--lock", ""), {}, "Usage"),
        (MUTEX.replace("rabbitmq", "a'b"), {}, "not the name of a service"),
        (MQ, {"PCMK_RESTART_TIMEOUT": "__PCMKTIMEOUT__"}, "PCMK_RESTART_TIMEOUT"),
        (MQ, {"PCMK_RESTART_STACK_STRATEGY": "gently"}, "rolling or all-at-once"),
        (MQ, {"PCMK_RESTART_STRICT_EXIT": "maybe"}, "true or false"),
        (MQ, {"PCMK_RESTART_HIERA_CONFIG": "/nonexistent"}, "/nonexistent"),
        (MQ, {**MINOR, "PCMK_RESTART_LOCAL_NODE": "compute-0"}, "no node named 'compute-0'"),
    ],
)
def test_a_bad_call_exits_with_1_and_names_the_cause(script, arguments, env, cause):
    said = script(arguments, env)
    assert (said.code, said.out) == (1, "")
    assert cause in said.err


def test_the_timeout_is_600_seconds_unless_set():
    assert Settings.read({}).timeout == 600
    assert Settings.read({"PCMK_RESTART_TIMEOUT": "20min"}).timeout == 1200


@pytest.mark.parametrize("name", ["restart", "wait", "mutex_restart"])
def test_the_name_of_a_script_selects_it_as_the_program_or_as_the_first_argument(cli, tmp_path, name):
    program = tmp_path / f"pacemaker_{name}_bundle.sh"
    program.write_text("from pcmk_restart.cli import main\nmain()\n")
    env = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    installed = subprocess.run([sys.executable, program, "--help"], capture_output=True, text=True, env=env)
    usage = f"Usage: pcmk-restart tripleo {name.replace('_', '-')}-bundle "
    assert installed.stdout.startswith(usage)
    assert cli(f"/{program.name}", "--help").stdout.startswith(usage)


def test_in_hiera_the_first_level_with_the_key_wins_and_facts_are_empty(hiera, tmp_path):
    hiera("vip_data", stack_action="CREATE", last="found", unset="hidden")
    hiera("heat_config_", unset=None)
    found = Hiera(str(tmp_path / "hiera.yaml"))
    assert [found.lookup(key) for key in ("stack_action", "last", "unset", "nowhere")] == [
        "UPDATE",
        "found",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("hiera.yaml", "version: 5\nhierarchy: []\n", "Hiera 3"),
        ("hiera.yaml", "- a\n", "found a list"),
        ("hiera.yaml", ":backends: yaml\n:hierarchy: common\n", "must include json"),
        ("hiera.yaml", ":hierarchy: [{name: common}]\n", "list of text"),
        ("hiera.yaml", ":hierarchy: [\n", "not valid YAML"),
        ("hiera.yaml", "", "hiera.yaml"),
        ("extraconfig.json", '{"a": ', "not valid JSON"),
        ("extraconfig.json", "[" * 100_000, "not valid JSON"),
        ("extraconfig.json", "[]", "JSON object"),
        ("extraconfig.json", '{"stack_action": ["CREATE"]}', "must be text"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_hiera_data_is_named(hiera, tmp_path, file, text, cause):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        Hiera(str(tmp_path / "hiera.yaml")).lookup("stack_action")
    assert caught.value.reason == "bad-hiera"
    assert file in caught.value.message
