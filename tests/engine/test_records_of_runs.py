"""What a run records about itself, and what it does when that or its output cannot be written."""

import subprocess
import sys

from tests.conftest import CHECKOUT


def test_history_names_the_user_and_behind_sudo_the_one_who_ran_sudo(filed, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    filed.add("single").run("restart", "single")
    monkeypatch.setenv("SUDO_USER", "alice\x1b")
    filed.run("restart", "single")

    own_name = subprocess.check_output(["id", "-un"], text=True).strip()
    assert [run["user"] for run in filed.run("history").json["runs"]] == [own_name, "alice"]


def test_a_run_whose_end_cannot_be_recorded_says_so(filed, monkeypatch):
    answer = filed.add("single").answer

    def refuse_history(node, argv, data, env):
        if b"pcmk-restart-history" in data:
            return subprocess.CompletedProcess(argv, 105, b"", b"")
        return answer(node, argv, data, env)

    monkeypatch.setattr(filed, "answer", refuse_history)
    ran = filed.run("restart", "single")

    assert "could not be recorded" in ran.result["message"]
    assert "pcmk-restart recover single" in ran.result["message"]


HOOK = """
import sys
from pcmk_restart.system.jobs import Job
with Job(["sh", "-ec", "echo first; read -r _ <%s; seq 100000"], {}, quiet=False) as job:
    sys.exit(job.wait(30))
"""


def test_a_hook_does_not_fail_when_nobody_reads_our_standard_error_any_more(tmp_path):
    subprocess.run(["mkfifo", gate := tmp_path / "gate"], check=True)
    with subprocess.Popen(
        [sys.executable, "-c", HOOK % gate], stderr=subprocess.PIPE, cwd=CHECKOUT
    ) as caller:
        assert caller.stderr.readline() == b"first\n"
        caller.stderr.close()
        gate.write_text("\n")

        assert caller.wait(60) == 0
