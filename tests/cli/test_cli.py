"""The command line's own promises: exit codes, one JSON document, and what goes to which stream."""

import errno
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from pcmk_restart.cli.progress import Progress
from pcmk_restart.results import Event
from tests.files import run

FIXTURES = Path(__file__).parents[2] / "fixtures" / "cib"


def saved(name):
    return "--cib", FIXTURES / f"{name}.cib.xml", "--crm-mon", FIXTURES / f"{name}.mon.xml"


@pytest.mark.parametrize(
    ("arguments", "reason", "said"),
    [
        (["restart"], "bad-usage", "RESOURCE"),
        (["restart", "galera-bundel"], "unknown-resource", "galera-bundle"),
        (["restart", "galera", "--node", "controller-7"], "unknown-node", "controller-7"),
        (["restart", "galera", "--node", "controller-1", "--local"], "bad-usage", "not both"),
        (["restart", "galera", "--timeout", "soon"], "bad-usage", "duration"),
        (["restart", "galera", "--max-unavailable", "0"], "bad-usage", "--max-unavailable"),
        (["restart", "galera", "--health-cmd", ""], "bad-usage", "empty"),
        (["restart", "galera", "--config-hash", ""], "bad-usage", "empty"),
        (["restart", "galera", "--if-changed", "/no/such/file"], "bad-path", "/no/such/file"),
        (["restart", "galera", "--strategy", "all-at-once", "--node", "controller-1"], "bad-usage", "every"),
        (["restart", "galera-bundle-1", "--strategy", "all-at-once"], "bad-usage", "one replica"),
        (["wait", "galera", "--role", "king"], "bad-usage", "Promoted"),
        (["wait", "mq-bundle", "--role", "Master"], "bad-usage", "not promotable"),
        (["apply", "/no/such/manifest.yaml"], None, "/no/such/manifest.yaml"),
        (["recover"], "bad-usage", "live cluster"),
        (["cancel", "galera"], "bad-usage", "live cluster"),
    ],
)
def test_bad_usage_exits_2_with_the_cause_and_one_document(cli, arguments, reason, said):
    ran = cli(*saved("healthy"), *arguments, "--json")

    assert ran.returncode == 2
    assert said in ran.stderr
    assert (ran.json["schema"], ran.json["changed"], ran.result["outcome"]) == (1, False, "refused")
    assert reason in (None, ran.result["reason"])


def test_each_resource_gets_a_result_and_the_worst_decides_the_exit_code(cli, tools):
    ran = cli(*saved("bundle-unmanaged"), "restart", "mq", "volume", "--json")

    assert ran.returncode == 3
    assert [(each["resource"], each["outcome"], each["reason"]) for each in ran.json["results"]] == [
        ("mq-bundle", "refused", "unmanaged"),
        ("volume", "planned", None),
    ]
    assert "mq is a part of mq-bundle" in ran.stderr


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("fixture", "arguments", "code", "reason"),
    [
        ("healthy", ["galera"], 0, None),
        ("healthy", ["kv", "--node", "controller-1", "--role", "slave", "--anywhere", "MASTER"], 0, None),
        ("healthy", ["kv", "--node", "controller-1", "--role", "Promoted"], 3, "not-ready"),
        ("healthy", ["volume", "--node", "controller-0"], 3, "stopped"),
        ("mid-restart", ["galera"], 3, "not-ready"),
        ("mid-restart", ["galera", "--node", "controller-0"], 0, None),
        ("inner-start-failed", ["mq"], 1, "replica-failed"),
        ("bundle-disabled", ["mq"], 3, "disabled"),
    ],
)
def test_wait_on_a_file_gives_its_verdict_at_once(cli, tools, fixture, arguments, code, reason):
    ran = cli(*saved(fixture), "wait", *arguments, "--json")

    assert (ran.returncode, ran.result["reason"]) == (code, reason)


def stand_in(folder, script):
    """A cibadmin that answers from a file."""
    empty = '<cib crm_feature_set="3.16.1"><configuration/></cib>'
    (folder / "cibadmin").write_text(f"#!/bin/sh\n[ $1 = --empty ] && exec echo '{empty}'\n{script}\n")
    (folder / "cibadmin").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.mark.sampled
@pytest.mark.parametrize(("version", "code"), [("2.0.2", 3), ("1.1.23", 3), ("2.0.3", 0), ("2.0.10", 0)])
def test_a_live_cluster_before_2_0_3_is_refused(cli, tools, tmp_path, version, code):
    text = (FIXTURES / "healthy.cib.xml").read_text().replace('value="2.1.5-', f'value="{version}-')
    (tmp_path / "cib.xml").write_text(text)
    env = stand_in(tmp_path, f'[ "$1" = --query ] && exec cat {tmp_path}/cib.xml')

    ran = cli("restart", "galera", "--dry-run", "--json", env=env)

    assert ran.returncode == code
    assert (ran.result["reason"] == "too-old") is bool(code)
    assert cli("status", env=env).returncode == 0


@pytest.mark.parametrize(("code", "reason"), [(4, "no-privileges"), (76, "old-tools"), (1, "tool-failed")])
def test_trouble_with_the_tools_exits_5(cli, tmp_path, code, reason):
    env = stand_in(tmp_path, f"echo 'failed <nvpair value=\"hunter2\"/>' >&2; exit {code}")

    ran = cli("restart", "galera", "--json", env=env)

    assert (ran.returncode, ran.result["reason"]) == (5, reason)
    assert "hunter2" not in ran.stdout + ran.stderr


def test_a_write_that_keeps_failing_ends_with_the_timeout_and_the_cause(cli, tools, tmp_path):
    query = f'[ "$1" = --query ] && exec cat {FIXTURES}/healthy.cib.xml'
    env = stand_in(tmp_path, f"{query}; echo disk full >&2; exit 1")

    ran = cli("restart", "galera", "--timeout", "1", "--json", env=env)

    assert (ran.returncode, ran.json["changed"]) == (4, False)
    assert "disk full" in ran.result["message"]


def on_a_terminal(code, **env):
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", **env}
    subprocess.run(
        [sys.executable, "-c", code], stdout=theirs, stderr=theirs, env=env, timeout=60, check=True
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(65536).decode()


def test_a_terminal_gets_a_live_line_and_colour_unless_no_color_is_set():
    code = (
        "from pcmk_restart.cli.progress import Event, Progress\n"
        "with Progress(0) as progress:\n"
        "    progress.show(Event('db', 'mind this', kind='warning'))\n"
        "    progress.show(Event('db', 'promoting', 'node-1', 'phase'))\n"
    )

    shown = on_a_terminal(code)

    assert "\r\x1b[Kdb on node-1: promoting (0 s)" in shown
    assert "\x1b[33m" in shown
    assert "\x1b[33m" not in on_a_terminal(code, NO_COLOR="1")


def test_a_log_gets_plain_timestamped_lines(capsys):
    with Progress(0) as progress:
        progress.show(Event("db", "said \x1b[2J\nforged", "node-1", "phase"))

    stamp, text = capsys.readouterr().err.split(" ", 1)
    assert stamp[:2] + stamp[10] == "20T"
    assert text == "db on node-1: said \\x1b[2J\\nforged\n"


def test_a_full_temporary_folder_is_named(tools, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)

    ran = run("--cib", FIXTURES / "healthy.cib.xml", "restart", "galera", "--json")

    assert (ran.verdict, "TMPDIR" in ran.err) == ((5, "no-space"), True)


@pytest.mark.parametrize(
    "arguments", [["status"], ["status", "--json"], ["restart", "galera-bundle"], ["--help"]]
)
@pytest.mark.parametrize("sink", ["full", "closed"])
def test_output_that_cannot_be_written_is_no_traceback(arguments, sink):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full" if sink == "full" else writer, "w") as output:
        argv = [sys.executable, "-m", "pcmk_restart", "--crm-mon", FIXTURES / "healthy.mon.xml", *arguments]
        done = subprocess.run(argv, stdout=output, stderr=subprocess.PIPE, text=True, timeout=60)

    assert done.stderr == "error: Cannot write to standard output (No space left on device).\n" * (
        sink == "full"
    )
