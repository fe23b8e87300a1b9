"""An observer runs as root, so no question may make it do anything but answer."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcmk_restart.formats import secrets
from pcmk_restart.observer import answers, questions
from pcmk_restart.observer.questions import Asked, Question, Topic
from pcmk_restart.system import binaries, probes

WORDS = (
    *(
        "format",
        "asked",
        "number",
        "nodes",
        "topic",
        "resource",
        "member",
        "hosts",
        "later",
        "is_preflight",
        "look",
        "no",
        "read",
    ),
    *(
        "objections",
        "doubts",
        "running",
        "stopped",
        "lines",
        "listeners",
        "reading",
        "reason",
        "advice",
        "flags",
    ),
)
TEXT = st.sampled_from([*WORDS, "start", "node-1", "$(reboot)", "a'b", "-x", "../..", "a\nb"]) | st.text(
    max_size=8
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=6),
    max_leaves=15,
)
SOUND = {"number": 1, "nodes": ["node-1"], "topic": "look", "resource": "web"}


def is_harmless(asked):
    question = asked.question
    names = (question.resource, question.member or "", *question.hosts, *question.later, *asked.nodes)
    return (
        isinstance(question.topic, Topic) and type(asked.number) is int and all(type(n) is str for n in names)
    )


@given(st.text() | JSON.map(json.dumps))
def test_any_text_gives_questions_or_none(text):
    assert all(map(is_harmless, questions.load(text)))


@given(st.lists(st.dictionaries(st.sampled_from(WORDS[2:9]), JSON, max_size=2), max_size=3))
def test_a_damaged_question_does_not_keep_a_sound_one_from_its_answer(damages):
    text = json.dumps({"format": 1, "beat": 1, "asked": [SOUND, *({**SOUND, **each} for each in damages)]})

    loaded = questions.load(text)

    assert loaded[0] == Asked(1, ("node-1",), Question(Topic.LOOK, "web"))
    assert all(map(is_harmless, loaded))


@pytest.mark.parametrize(
    "text", ["[" * 100_000, json.dumps({"format": 2, "asked": [SOUND]}), "z" * 10**6], ids=len
)
def test_what_is_too_deep_or_of_a_later_format_is_no_question(text):
    assert questions.load(text) == []


@given(JSON)
def test_any_answer_is_read_or_passed_over(stored):
    found = answers.load(stored)

    assert found is None or answers.load(json.loads(json.dumps(answers.dump(found)))) == found


def test_a_log_loses_its_secrets():
    line = "login as app with s3cr3t failed; password=abc, at redis://u:pw@host"

    assert (
        secrets.scrubbed(line, ["s3cr3t"])
        == "login as app with *** failed; password=*** at redis://u:***@host"
    )


def test_a_check_may_write_anywhere_and_changes_nothing(tmp_path):
    (tmp_path / "file").write_text("old")
    script = 'echo new >"$1/file"; touch "$1/made" /run/pcmk-restart-made; cat "$1/file"'

    done = subprocess.run(
        [sys.executable, "-IS", probes._SANDBOX, "sh", "-ec", script, "sh", tmp_path],
        capture_output=True,
        timeout=30,
    )

    if done.returncode == 125:
        pytest.skip("needs root, and the right to mount")
    assert (done.stdout, (tmp_path / "file").read_text()) == (b"new\n", "old")
    assert not (tmp_path / "made").exists()
    assert not os.path.exists("/run/pcmk-restart-made")


@pytest.mark.parametrize(
    ("line", "is_old"),
    [
        ("r-xp 00028000 08:01 131 /usr/lib/x86_64-linux-gnu/libssl.so.3 (deleted)", True),
        ("r-xp 00000000 08:01 131 /opt/my app/bin/server (deleted)", True),
        ("r-xp 00000000 08:01 131 /usr/sbin/nginx", False),
        ("r--p 00000000 08:01 131 /usr/lib/locale/locale-archive (deleted)", False),
        ("rwxs 00000000 00:01 131 /dev/zero (deleted)", False),
        ("r-xs 00000000 00:01 131 /memfd:vmem (deleted)", False),
        ("r-xp 00000000 08:01 131 /tmp/ffiAb12 (deleted)", False),
        ("rwxs 00000000 00:01 131 /SYSV00000000 (deleted)", False),
    ],
)
def test_only_code_that_a_package_has_replaced_is_worth_a_restart(monkeypatch, line, is_old):
    monkeypatch.setattr(binaries.proc, "text", lambda pid, entry: f"7f00-7f10 {line}\n")

    assert bool(binaries._replaced_in(1)) is is_old
