"""One set of rules for options, whichever command or face they come through."""

import copy
import dataclasses
import json
import pickle
from pathlib import Path

import pytest

from pcmk_restart import api
from pcmk_restart.cli.commands import cli as command_line
from pcmk_restart.deploy import manifest
from pcmk_restart.options import ACCEPTED, GUARDING, OVERRIDABLE_CODES, Options, flag
from pcmk_restart.reasons import Reason
from tests.files import pair, run

HEALTHY = pair("healthy")
# For each field of Options, a value that is not its default.
UNUSUAL = {
    "strategy": "all-at-once",
    "primary": "in-place",
    "max_unavailable": 3,
    "health": ["health"],
    "min_healthy": 7,
    "timeout": 70,
    "allow_collateral": True,
    "force": True,
    "check": ["check"],
    "before_each": ["before"],
    "after_each": ["after"],
    "override": ["cannot-ask"],
}
CALLS = {
    "reload": lambda cluster, options: cluster.reload("mq-bundle", command=["true"], options=options),
    "switchover": lambda cluster, options: cluster.switchover("kv-bundle", options=options),
    "drain": lambda cluster, options: cluster.drain("controller-0", options=options),
    "undrain": lambda cluster, options: cluster.undrain("controller-0", options=options),
}


@pytest.mark.parametrize("command", sorted(set(ACCEPTED) - {"apply"}))
def test_a_command_has_a_flag_for_exactly_the_options_that_it_takes(command):
    flags = {name for parameter in command_line.commands[command].params for name in parameter.opts}
    fields = [field.name for field in dataclasses.fields(Options)]
    assert {name for name in fields if flag(name) in flags} == set(ACCEPTED[command])


def test_the_manifest_has_a_key_for_each_option_that_apply_takes(tmp_path):
    given = {name: UNUSUAL[name] for name in ACCEPTED["apply"]}
    (tmp_path / "m.yaml").write_text(json.dumps({"services": [{"name": "a", "resource": "a", **given}]}))

    assert manifest.load(str(tmp_path / "m.yaml"))[0].options == Options(**given)


def test_override_is_offered_wherever_force_is():
    for command in command_line.commands.values():
        flags = {name for parameter in command.params for name in parameter.opts}
        assert ("--force" in flags) == ("--override" in flags), command.name


@pytest.mark.parametrize(
    ("command", "name"),
    [(command, name) for command in CALLS for name in UNUSUAL if name not in ACCEPTED[command]],
)
def test_the_api_rejects_an_option_that_the_command_would_ignore(command, name):
    with pytest.raises(api.InputError) as raised:
        CALLS[command](api.Cluster(str(HEALTHY[1]), str(HEALTHY[3])), Options(**{name: UNUSUAL[name]}))

    assert raised.value.reason == "bad-usage"
    assert f"{command} does not take the option {name}" in raised.value.message


@pytest.mark.parametrize("command", [("restart", "kv-bundle"), ("update", "kv-bundle", "--image", "other")])
@pytest.mark.parametrize(
    ("contradiction", "said"),
    [(("--primary", "skip"), "cannot skip the primary"), (("--max-unavailable", "2"), "all 3 replicas")],
)
def test_all_at_once_rejects_a_limit_that_it_would_not_keep(command, contradiction, said):
    ran = run(*HEALTHY, *command, "--strategy", "all-at-once", *contradiction, "--json")

    assert ran.verdict == (2, "bad-usage")
    assert said in ran.err


@pytest.mark.parametrize("reason", ["no-quorum", "Cannot Ask", ""])
@pytest.mark.parametrize("command", [("restart", "kv-bundle"), ("drain", "controller-0"), ("apply", "any")])
def test_a_reason_that_cannot_be_overridden_is_bad_usage_that_lists_those_that_can(command, reason):
    ran = run(*HEALTHY, *command, "--override", "cannot-ask", "--override", reason, "--json")

    assert ran.verdict == (2, "bad-usage")
    assert all(code in ran.err for code in OVERRIDABLE_CODES)


def test_the_manual_gives_the_risk_of_each_reason_that_can_be_overridden():
    page = (Path(__file__).parents[2] / "docs/codes.md").read_text()
    table = page.partition("### What --force overrides")[2].partition("\n#")[0]

    assert [code for code in OVERRIDABLE_CODES if f"`{code}`" not in table] == []


def test_an_override_covers_its_own_reason_and_force_all_that_can_be_overridden():
    def covered(options):
        return sorted(reason.value for reason in Reason if options.overrides(reason))

    assert covered(Options()) == []
    assert covered(Options(override=["definition-failed"])) == ["definition-failed"]
    assert covered(Options(force=True)) == list(OVERRIDABLE_CODES)


@pytest.mark.parametrize(
    "wrong",
    [
        {"max_unavailable": "2"},
        {"timeout": "5min"},
        {"min_healthy": float("nan")},
        {"override": "cannot-ask"},
    ],
)
def test_a_value_of_the_wrong_type_is_bad_usage(wrong):
    with pytest.raises(api.InputError, match=f"The option {next(iter(wrong))} must be"):
        Options(**wrong)


FROM_MANIFEST = Options(**{**UNUSUAL, "strategy": "rolling"})


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda options: options,
        dataclasses.replace,
        copy.deepcopy,
        lambda given: pickle.loads(pickle.dumps(given)),
    ],
    ids=["as-made", "replaced", "copied", "pickled"],
)
def test_the_manifest_fills_in_only_the_guards_that_are_left_open(passed_on):
    combined = passed_on(Options()).over(FROM_MANIFEST)

    assert combined == Options(**{name: UNUSUAL[name] for name in GUARDING})


def test_a_given_option_wins_even_if_it_equals_the_default():
    combined = Options(primary="switchover", max_unavailable=1, min_healthy=0).over(FROM_MANIFEST)

    assert (combined.primary, combined.max_unavailable, combined.min_healthy) == ("switchover", 1, 0)
    assert combined.timeout == 70


def test_all_at_once_wins_over_the_manifests_order_and_budget():
    combined = Options(strategy="all-at-once").over(Options(primary="skip", max_unavailable=2, timeout=70))

    assert combined == Options(strategy="all-at-once", timeout=70)
