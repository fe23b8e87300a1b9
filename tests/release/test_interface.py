"""What release 512821d offers stays offered. A later release may add to these lists, but takes nothing away.

This uses only what a user can: the command, its help, the API, and the Ansible module's documentation.
"""

import dataclasses
import inspect
import json
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pcmk_restart import api
from pcmk_restart.system.machine import Machine
from tests.files import FIXTURES, pair, run

CHECKOUT = Path(__file__).parents[2]
HEALTHY = pair("healthy")

ROLLING = (
    "--strategy= --primary= --max-unavailable= --check-cmd= --before-each= --after-each= --health-cmd= "
    "--min-healthy= --allow-collateral --force"
)
CHANGING = "--timeout= --comment= --dry-run --json"
# For each command, its arguments and its flags. A flag that takes a value ends in "=".
COMMANDS = {
    "": ("COMMAND", "--cib= --crm-mon= -v --verbose -q --quiet --version -h --help"),
    "status": ("[RESOURCE]...", "--check --json"),
    "restart": (
        "[RESOURCE]...",
        f"--all --node= --local --outdated --if-changed= --config-hash= --parallel {ROLLING} {CHANGING}",
    ),
    "reload": (
        "RESOURCE",
        f"--signal= --cmd= --if-changed= --check-cmd= --health-cmd= --min-healthy= {CHANGING}",
    ),
    "update": (
        "RESOURCE [NAME=VALUE]...",
        f"--image= --container-options= --mount= --unmount= --rollback {ROLLING} {CHANGING}",
    ),
    "switchover": ("RESOURCE", f"--to= --health-cmd= --allow-collateral --force {CHANGING}"),
    "drain": ("NODE", f"--max-unavailable= --allow-collateral --force {CHANGING}"),
    "undrain": ("NODE", CHANGING),
    "wait": ("RESOURCE", "--node= --local --role= --anywhere= --timeout= --json"),
    "apply": ("MANIFEST", "--step= --strict --force --parallel --comment= --dry-run --json"),
    "recover": ("[RESOURCE]...", "--health-cmd= --before-each= --after-each= --comment= --json"),
    "history": ("[RESOURCE]...", "--json"),
    "cancel": ("RESOURCE...", "--json"),
    "tripleo restart-bundle": ("SERVICE RESOURCE BUNDLE LOCAL_ROLE [ANYWHERE_ROLE]", "--help"),
    "tripleo wait-bundle": ("RESOURCE BUNDLE LOCAL_ROLE [ANYWHERE_ROLE] [HOST] [TIMEOUT]", "--help"),
    "tripleo mutex-restart-bundle": ("--lock SERVICE RESOURCE BUNDLE LOCAL_ROLE [ANYWHERE_ROLE]", "--help"),
}
SCRIPTS = {
    "pcmk-restart": "restart",
    "pacemaker_restart_bundle.sh": "tripleo restart-bundle",
    "pacemaker_wait_bundle.sh": "tripleo wait-bundle",
    "pacemaker_mutex_restart_bundle.sh": "tripleo mutex-restart-bundle",
}
RESULT = "resource outcome reason message steps changed notes service because diff"
STEP = "node seconds mechanism role switchover moved_to collateral"
OPTIONS = {
    "strategy": "rolling",
    "primary": "switchover",
    "max_unavailable": 1,
    "health": (),
    "min_healthy": None,
    "timeout": None,
    "allow_collateral": False,
    "force": False,
    "check": (),
    "before_each": (),
    "after_each": (),
}
CHANGING_KEYWORDS = {"options": None, "dry_run": False, "comment": None}
# For each method, its positional arguments, and its keywords with their defaults.
METHODS = {
    "__init__": ("cib crm_mon", {"cib": None, "crm_mon": None, "on_event": None}),
    "status": ("*resources", {}),
    "restart": (
        "*resources",
        {
            "nodes": (),
            "local": False,
            "all": False,
            "outdated": False,
            "if_changed": (),
            "config_hash": None,
            "parallel": False,
            **CHANGING_KEYWORDS,
        },
    ),
    "history": ("*resources", {}),
    "reload": ("resource", {"signal": None, "command": (), "if_changed": (), **CHANGING_KEYWORDS}),
    "update": (
        "resource parameters",
        {
            "parameters": None,
            "image": None,
            "container_options": None,
            "mounts": (),
            "unmounts": (),
            "rollback": False,
            **CHANGING_KEYWORDS,
        },
    ),
    "switchover": ("resource", {"to": None, **CHANGING_KEYWORDS}),
    "drain": ("node", CHANGING_KEYWORDS),
    "undrain": ("node", CHANGING_KEYWORDS),
    "wait": ("resource", {"node": None, "local": False, "role": None, "anywhere": None, "timeout": None}),
    "apply": (
        "manifest",
        {"step": None, "strict": False, "force": False, "parallel": False, "dry_run": False, "comment": None},
    ),
    "recover": ("*resources", {"health": (), "before_each": (), "after_each": (), "comment": None}),
    "cancel": ("*resources", {}),
}
MANIFEST = """
x-shared: &shared {step: 1, timeout: 10m}
services:
  - name: proxy
    resource: proxy-bundle
    <<: *shared
    config: [.]
    ignore: ["*.bak"]
    init: [init-proxy]
    bundle:
      image: localhost/ha:v2
      options: --user=root
      mounts:
        - {source: /a, target: /b, options: ro, state: present}
        - {target: /c, state: absent}
    health: [check]
    check: [check, --config]
    before_each: take-out
    after_each: put-back
    reload: {signal: USR2}
    after: [[systemctl, reload, keepalived]]
    strategy: rolling
    primary: in-place
    min_healthy: 0
    max_unavailable: 2
    allow_collateral: true
    force: false
  - name: kv
    resource: kv-bundle
    init: {command: init-kv --now, ok_exit_codes: [0, 2], roll: true, timeout: 1h}
  - name: web
    resource: web-clone
    step: 2
    parameters: {edition: 2}
    reload: [reload-web]
"""
MODULE_OPTIONS = {
    "str": "command strategy primary health_cmd check_cmd before_each after_each min_healthy timeout "
    "config_hash role anywhere comment signal cmd image container_options to",
    "list": "resources nodes if_changed services executable mounts unmounts",
    "bool": "all outdated local allow_collateral force parallel strict rollback check",
    "dict": "parameters",
    "int": "max_unavailable step",
    "path": "manifest cib crm_mon",
}


def lacking(wanted, offered):
    return set(wanted.split()) - set(offered)


def help_of(command):
    ran = run(*command.split(), "--help")
    assert ran.code == 0, ran.err
    return ran.out


def flags_of(command):
    """Each flag of the help, with its entry on one line."""
    options = help_of(command).partition("\nOptions:")[2].partition("\nCommands:")[0]
    flags = {}
    for entry in re.split(r"\n  (?=-)", options)[1:]:
        names, value = re.match(r"(-[\w-]+(?:, -[\w-]+)*)( \S)?", entry).groups()
        flags |= {name + "=" * bool(value): " ".join(entry.split()) for name in names.split(", ")}
    return flags


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_keep_their_arguments_and_flags(command):
    arguments, flags = COMMANDS[command]
    assert arguments in " ".join(help_of(command).partition("\n\n")[0].split())
    assert not lacking(flags, flags_of(command))


@pytest.mark.parametrize(
    ("flag", "default", "others"),
    [
        ("--strategy", "rolling", ["all-at-once"]),
        ("--primary", "switchover", ["in-place", "skip"]),
        ("--max-unavailable", "1", ["2"]),
    ],
)
def test_flags_keep_their_defaults_and_choices(flag, default, others):
    assert re.search(rf"\[default: {default}[];]", flags_of("restart")[f"{flag}="])
    for value in (default, *others):
        assert run(*HEALTHY, "restart", "kv-bundle", flag, value).code == 0


@pytest.mark.parametrize("script", SCRIPTS)
def test_console_scripts_lead_to_their_commands(script):
    declared = (CHECKOUT / "pyproject.toml").read_text().partition("[project.scripts]")[2]
    module, function = re.search(rf'^"?{script}"? = "(.+):(.+)"$', declared, re.MULTILINE).groups()
    argv = [script, *["restart"] * (script == "pcmk-restart"), "--help"]
    code = f"import sys, {module}; sys.argv = {argv}; {module}.{function}()"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=CHECKOUT, capture_output=True, text=True, timeout=60, check=True
    )
    assert done.stdout.startswith(f"Usage: pcmk-restart {SCRIPTS[script]} ")


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        ((*HEALTHY, "restart", "kv-bundle"), 0, None),
        ((*pair("promote-blocked"), "wait", "galera-bundle"), 1, "replica-failed"),
        ((*HEALTHY, "restart", "kv-bundle", "--no-such-flag"), 2, "bad-usage"),
        ((*HEALTHY, "restart", "nothing"), 2, "unknown-resource"),
        ((*HEALTHY, "restart", "kv-bundle", "--node", "nowhere"), 2, "unknown-node"),
        ((*HEALTHY, "apply", FIXTURES / "missing.yaml"), 2, "bad-manifest"),
        (("--cib", FIXTURES / "missing.xml", "restart", "kv-bundle"), 2, "bad-file"),
        ((*pair("cluster-maintenance"), "restart", "kv-bundle"), 3, "maintenance"),
        (("--cib", FIXTURES / "healthy.cib.xml", "restart", "kv-bundle"), 5, "missing-tool"),
    ],
)
def test_exit_codes_and_reasons(arguments, code, reason, monkeypatch):
    def missing(*_):
        raise FileNotFoundError(2, "No such file or directory")

    monkeypatch.setattr(Machine, "run", missing)  # an empty PATH would not do: /usr/sbin is always searched
    ran = run(*arguments, "--json")
    assert (ran.code, ran.json["results"][0]["reason"]) == (code, reason)


@pytest.mark.parametrize(
    ("outcomes", "code"),
    [
        ("restarted ready unchanged planned skipped", 0),
        ("restarted refused", 3),
        ("refused timeout", 4),
        ("refused timeout failed", 1),
    ],
)
def test_the_worst_outcome_decides_the_exit_code(outcomes, code):
    assert api.Report([api.Result("any", outcome) for outcome in outcomes.split()]).exit_code == code


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGHUP, 129), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_exit_codes_of_signals(number, code, tmp_path):
    """The first of Pacemaker's tools to be called sends the signal."""
    for name in ("cibadmin", "crm_mon"):
        (tmp_path / name).write_text(f"#!/bin/sh\nkill -{number:d} $PPID\n")
        (tmp_path / name).chmod(0o755)
    done = subprocess.run(
        [sys.executable, "-m", "pcmk_restart", "--cib", FIXTURES / "healthy.cib.xml", "status"],
        cwd=CHECKOUT,
        env={"PATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # under nohup, SIGHUP would stay ignored
        timeout=60,
    )
    assert done.returncode == code


def test_fields_of_status():
    document = run(*pair("bookworm-broken"), "status", "--json").json
    resources = document["resources"]
    replicas = [replica for resource in resources for replica in resource["replicas"]]
    assert document["schema"] == 1
    for wanted, found in (
        ("name dc quorum nodes warnings", [document["cluster"]]),
        ("name state maintenance", document["cluster"]["nodes"]),
        ("id kind mode state agent replicas obstacles bans held run tokens", resources),
        ("node role ready container outdated failure lag owed", replicas),
        ("node operation cause", [replica["failure"] for replica in replicas if replica["failure"]]),
        ("reason message", [each for resource in resources for each in resource["obstacles"]]),
        ("id node promoted_only", [each for resource in resources for each in resource["bans"]]),
    ):
        assert found, wanted
        assert not [each for each in found if lacking(wanted, each)]


def test_fields_of_a_status_that_failed():
    document = run(*HEALTHY, "status", "--json", "nothing").json
    assert not lacking("schema resources error", document)
    assert not lacking("reason message", document["error"])


def test_fields_of_a_check():
    assert run(*HEALTHY, "status", "--check", "--json", "kv-bundle").json["complaint"] is None


def test_fields_of_history(tools):
    document = run("--cib", FIXTURES / "release-512821d-rolled.cib.xml", "history", "--json").json
    assert document["schema"] == 1
    assert not lacking("resource when node command comment outcome reason", document["runs"][0])


def test_fields_of_results():
    document = run(*HEALTHY, "restart", "--json", "kv-bundle").json
    (result,) = document["results"]
    assert (document["schema"], document["changed"]) == (1, False)
    assert not lacking(RESULT, result)
    assert not lacking(STEP, result["steps"][0])


def test_manifest_keys(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("PCMK_RESTART_LOCAL_NODE", "node-0")
    (tmp_path / "services.yaml").write_text(MANIFEST)
    ran = run(*pair("bookworm-healthy"), "apply", "--json", tmp_path / "services.yaml")
    assert ran.code == 0, ran.err
    assert [result["service"] for result in ran.json["results"]] == ["kv", "proxy", "web"]


def test_the_ansible_module_keeps_its_options_and_return_values():
    module = runpy.run_path(str(CHECKOUT / "ansible/plugins/modules/run.py"))
    options = yaml.safe_load(module["DOCUMENTATION"])["options"]
    for kind, names in MODULE_OPTIONS.items():
        assert not lacking(names, (name for name in options if options[name]["type"] == kind))
    for name, key, wanted in (
        ("command", "choices", "restart reload update switchover drain undrain"),
        ("command", "choices", "apply wait status history recover cancel"),
        ("strategy", "choices", "rolling all-at-once"),
        ("primary", "choices", "switchover in-place skip"),
        ("resources", "aliases", "resource"),
        ("nodes", "aliases", "node"),
    ):
        assert not lacking(wanted, options[name][key])
    assert [name for name in options if options[name].get("required")] == ["command"]
    assert options["executable"]["default"] == ["pcmk-restart"]
    assert not lacking(
        "msg reason rc stderr outcomes runs ready cluster resources", yaml.safe_load(module["RETURN"])
    )


def test_names_of_the_api():
    wanted = "Cluster ClusterError Error Event InputError Options Refusal Report Result StepResult"
    assert not lacking(wanted, (name for name in api.__all__ if hasattr(api, name)))


@pytest.mark.parametrize("method", METHODS)
def test_methods_keep_their_arguments_and_defaults(method):
    positional, keywords = METHODS[method]
    _, *parameters = inspect.signature(getattr(api.Cluster, method)).parameters.values()
    names = ["*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    assert names[: len(positional.split())] == positional.split()
    assert keywords.items() <= defaults.items()
    assert {p.name for p in parameters} <= {*defaults, *positional.lstrip("*").split()}, "newly required"


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("Options", " ".join(OPTIONS)),
        ("Event", "resource text node kind"),
        ("Report", "results error_code"),
        ("Result", RESULT),
        ("StepResult", STEP),
    ],
)
def test_values_keep_their_fields_in_order(name, fields):
    found = [field.name for field in dataclasses.fields(getattr(api, name))]
    assert found[: len(fields.split())] == fields.split()


def test_options_keep_their_defaults():
    assert {name: getattr(api.Options(), name) for name in OPTIONS} == OPTIONS


def test_a_report_is_what_the_command_prints():
    report = api.Cluster(str(HEALTHY[1]), str(HEALTHY[3])).restart("kv-bundle", dry_run=True)
    assert (report.exit_code, report.changed, report.results[0].ok) == (0, False, True)
    assert json.loads(json.dumps(report.to_json())) == run(*HEALTHY, "restart", "--json", "kv-bundle").json


@pytest.mark.parametrize(
    ("name", "code"), [("Error", 1), ("InputError", 2), ("Refusal", 3), ("ClusterError", 5)]
)
def test_errors_keep_their_attributes(name, code):
    error = getattr(api, name)("a-reason", "A message.")
    assert isinstance(error, api.Error)
    assert (error.exit_code, error.reason, error.message) == (code, "a-reason", "A message.")
