"""The manual says what the code does."""

import ast
import re
import shlex
from pathlib import Path

import pytest

from lab import reference

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
REASON_AT = {"End": 1, "Guard": 2} | dict.fromkeys(
    ("refused", "failed", "Obstacle", "InputError", "Refusal", "ClusterError"), 0
)


def test_the_command_reference_is_current():
    assert (CHECKOUT / "docs" / "cli.md").read_text() == reference.page()


def test_every_reason_is_documented():
    reasons = set()
    for file in CHECKOUT.glob("pcmk_restart/**/*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            position = (
                REASON_AT.get(ast.unparse(call.func).rpartition(".")[2]) if hasattr(call, "func") else None
            )
            if position is not None and position < len(call.args):
                reasons.add(getattr(call.args[position], "value", None))
    manual = "".join(
        (CHECKOUT / "docs" / f"{name}.md").read_text() for name in ("codes", "container", "tripleo")
    )

    assert "unmanaged" in reasons
    assert not [each for each in reasons if isinstance(each, str) and f"`{each}`" not in manual]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_commands_on_fixtures_work(cli, tools):
    text = "".join(page.read_text() for page in PAGES)
    commands = re.findall(r"^(?:\$ )?\S*pcmk-restart (--\S+ fixtures/[^#|\n]*)", text, re.MULTILINE)

    assert commands
    for command in commands:
        ran = cli(*shlex.split(command))
        assert (ran.returncode, bool(ran.stdout)) == (0, True), command
