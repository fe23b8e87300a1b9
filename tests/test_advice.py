"""Every piece of advice can be followed: it names only options that the command has, and never --force."""

import ast
import dataclasses
import re
import shlex
from pathlib import Path

import click
import pytest

from pcmk_restart.cli.commands import cli
from pcmk_restart.engine.report.reporter import Reporter
from pcmk_restart.model.verdicts import Suggestion, refused
from pcmk_restart.options import ACCEPTED, Options, flag, spellings
from pcmk_restart.reasons import OVERRIDABLE, Reason
from pcmk_restart.results import Result

PACKAGE = Path(__file__).parent.parent / "pcmk_restart"
TREES = {
    str(path.relative_to(PACKAGE)): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))
}
FACES = ("cli/", "api.py", "options.py")  # they speak of the arguments that they were given
PLACEHOLDER = "1"  # for what a message fills in: it passes as a name, a number and a duration
# A command line ends with its sentence or clause.
_REST = r"(?:(?![.,;:)]\s|[.,;:)]$|`).)*"
OUR_COMMAND = re.compile(rf"\bpcmk-restart ((?:{'|'.join(cli.commands)})\b{_REST})")
OTHER_COMMAND = re.compile(
    rf"\b(?:crm\w*|cibadmin|stonith_admin|attrd_updater|pcs|podman|container|rabbitmq\S*) {_REST}"
)


def flags_of(command):
    return {name for parameter in command.params for name in parameter.opts if name.startswith("--")}


OPTION_FLAGS = {flag(field.name) for field in dataclasses.fields(Options)}
COMMAND_FLAGS = set().union(*map(flags_of, cli.commands.values()))


def texts(node):
    """Yields the line and text of each string below a node, docstrings excepted."""
    if isinstance(node, ast.JoinedStr):
        parts = (part.value if isinstance(part, ast.Constant) else PLACEHOLDER for part in node.values)
        yield node.lineno, "".join(parts)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from texts(part.value)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.lineno, node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts(child)


def is_message(text):
    """Whether it is more than one argument for a command line, with or without its value."""
    return " " in text and not re.fullmatch(r"--\S+ [A-Z]+", text)


MESSAGES = [
    (file, line, text) for file, tree in TREES.items() for line, text in texts(tree) if is_message(text)
]


def calls_of(name):
    for file, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name:
                yield f"{file}:{node.lineno}", node


def usage_error(line):
    """Returns what click says against a command line, or None if it parses."""
    name, *arguments = shlex.split(line)
    try:
        cli.commands[name].make_context(name, arguments)
    except click.UsageError as error:
        return error.format_message()
    return None


def test_every_command_line_in_a_message_parses():
    lines = {
        f"{file}:{line}: {command}": command
        for file, line, text in MESSAGES
        for command in OUR_COMMAND.findall(text)
    }

    assert len(lines) > 10
    assert {place: error for place, command in lines.items() if (error := usage_error(command))} == {}


def test_no_other_text_names_a_flag_that_the_running_command_may_lack():
    """Such advice is a Suggestion. A command's own module may name the flags that only select its work."""
    offenders = []
    for file, line, text in MESSAGES:
        named = (
            set(re.findall(r"--[a-z-]+", OTHER_COMMAND.sub("", OUR_COMMAND.sub("", text)))) & COMMAND_FLAGS
        )
        if own := cli.commands.get(file.removeprefix("workflows/").removesuffix(".py")):
            named -= flags_of(own) - OPTION_FLAGS
        if named and not file.startswith(FACES):
            offenders.append(f"{file}:{line}: {' '.join(sorted(named))}")

    assert offenders == []


def test_no_message_advises_force():
    offenders = [
        f"{file}:{line}"
        for file, line, text in MESSAGES
        if re.search(r"--force\b|force: true", OTHER_COMMAND.sub("", text))
    ]

    assert offenders == []


def test_every_suggestion_names_an_option_that_some_command_may_advise():
    advisable = set().union(*map(spellings, ACCEPTED))
    named = {place: call.args[1] for place, call in calls_of("Suggestion") if len(call.args) > 1}
    literal = {place: name.value for place, name in named.items() if isinstance(name, ast.Constant)}

    assert literal
    assert {place: name for place, name in literal.items() if name not in advisable} == {}


def test_only_a_reason_that_can_be_overridden_is_offered_for_it():
    given = {place: ast.unparse(call.args[0]) for place, call in calls_of("overridable")}
    literal = {place: Reason[name[7:]] for place, name in given.items() if name.startswith("Reason.")}

    assert {place: reason for place, reason in literal.items() if reason not in OVERRIDABLE} == {}


# For each option: the value that advice gives, and what the operator is left to fill in.
SUGGESTED = {
    "strategy": ("rolling", ""),
    "primary": ("in-place", ""),
    "max_unavailable": ("2", ""),
    "min_healthy": ("0", ""),
    "override": ("cannot-ask", ""),
    "allow_collateral": ("", ""),
    "force": ("", ""),
    **dict.fromkeys(("timeout", "check", "health", "before_each", "after_each"), ("", PLACEHOLDER)),
}


def advice(command, option):
    result = Result("any")
    end = refused(Reason.COLLATERAL, "Refused.", Suggestion("go on", option, SUGGESTED[option][0]))
    Reporter(lambda event: None, "tag", "", spellings(command)).conclude(result, end)
    return result.message.removeprefix("Refused.").strip()


@pytest.mark.parametrize("command", sorted(set(cli.commands) - {"tripleo", "apply"}))
def test_a_suggestion_is_shown_only_by_a_command_that_takes_it_and_then_it_parses(command):
    for option, (_, filled_in) in SUGGESTED.items():
        said = advice(command, option)
        assert bool(said) == (option != "force" and flag(option) in flags_of(cli.commands[command])), option
        if said:
            words = said.removeprefix("To go on, use ").removesuffix(".")
            assert usage_error(f"{command} {PLACEHOLDER} {words} {filled_in}") is None


def test_apply_suggests_a_key_of_the_manifest_or_its_own_flag():
    assert {option: advice("apply", option) for option in ("primary", "allow_collateral", "override")} == {
        "primary": "To go on, use `primary: in-place` in the manifest.",
        "allow_collateral": "To go on, use `allow_collateral: true` in the manifest.",
        "override": "To go on, use --override cannot-ask.",
    }
    assert advice("apply", "force") == advice("apply", "strategy") == ""


def test_a_command_to_type_does_not_run_into_the_next_sentence():
    end = refused(Reason.STOPPED, "Refused.", "Run: pcmk-restart undrain a", "Then: pcmk-restart restart b")

    message = Reporter(lambda event: None, "tag", "", {}).message(end)

    assert message == "Refused. Run: pcmk-restart undrain a. Then: pcmk-restart restart b"
