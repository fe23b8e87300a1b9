"""No secret is shown in a difference or stored in a way back, and everything else comes back exactly."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from pcmk_restart.formats import definition, secrets, undo
from pcmk_restart.formats.definition import BundleSpec, Mount
from tests.file_cluster import shape

BUNDLE = definition.of(etree.XML(shape("mq-bundle")))
WITH_SECRETS = [
    '-e "PASSWORD=zq1 zq2"',
    "-e DB=zq1 zq2",
    "--env='A=zq1 -zq2'",
    "--password  zq1",
    "--password --zq1",
    "-pzq1",
    """--label '{"a": "zq1", "b": "zq2"}'""",
    '--health-cmd "curl -H \\"Authorization: Bearer zq1\\" --zq2"',
    '-e "A=zq1 --zq2',
    "--volume //me:zq1@server/share:/mnt --creds=me:zq2".replace("//", "smb://"),
    "zq1",
]


def with_options(options):
    return definition.changed(BUNDLE, BundleSpec(options=options), {})


def with_parameter(name, value):
    return definition.changed(BUNDLE, None, {("mq", name): value})


def way_back(present, earlier, private=()):
    stored = json.dumps(undo.patch(present, earlier, private))
    return stored, undo.apply(present, json.loads(stored))


@pytest.mark.parametrize("options", WITH_SECRETS)
def test_what_container_options_hold_is_neither_shown_nor_stored(options):
    plain, secret = with_options("--user=root"), with_options(options + " --user=root")

    lines = definition.diff(plain, secret) + definition.diff(secret, plain)
    stored, back = way_back(plain, secret)

    assert lines
    assert "zq" not in "".join(lines) + stored
    assert [gap.name for gap in undo.gaps(back)] == ["the container's options"]


def test_only_the_names_of_the_options_that_changed_are_shown():
    old, new = with_options("--user=root -e A=1 --memory 1g"), with_options("--user=root -e A=2 -t")

    assert definition.diff(old, new) == [
        "- podman options: -e ***",
        "- podman options: --memory ***",
        "+ podman options: -e ***",
        "+ podman options: -t",
    ]


def test_an_option_that_stays_need_not_be_stored():
    old, new = with_options("--memory 1g  -e A=zq1"), with_options("-t -e A=zq1 --memory 2g")

    stored, back = way_back(new, old)

    assert ("zq" in stored, definition.engine(back).get("options")) == (False, "--memory 1g  -e A=zq1")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("db_password", "zq1 zq2"),
        ("pin", "zq1"),
        ("url", "postgres://me:zq1@db/x"),
        ("extra", "--user me --password zq1 zq2"),
        ("extra", '{"token": "zq1"}'),
        ("header", "Bearer zq1"),
    ],
)
def test_a_secret_parameter_is_masked_whole_and_left_out(name, value):
    old, new = with_parameter(name, value), with_parameter(name, "zq3")

    stored, back = way_back(new, old, {"pin"})

    assert definition.diff(old, new, {"pin"}) == [f"- parameter {name}: ***", f"+ parameter {name}: ***"]
    assert ("zq" in stored, [gap.name for gap in undo.gaps(back)]) == (False, [name])


def test_a_value_that_an_init_command_has_handed_to_cibsecret_is_a_secret():
    old, new = with_parameter("code", "zq1"), with_parameter("code", "lrm://")

    assert "zq" not in way_back(new, old)[0] + "".join(definition.diff(old, new))


def test_only_what_changed_is_stored_and_it_comes_back_in_its_place():
    old = definition.changed(BUNDLE, BundleSpec(image="quay.io/keystone:1"), {("mq", "config"): "/etc/a"})
    mounts = Mount("/a", "/b"), Mount(None, "/var/lib/lab", absent=True)
    new = definition.changed(old, BundleSpec("other", mounts=mounts), {("mq", "journal_as"): None})

    stored, back = way_back(new, old)

    assert etree.tostring(back, method="c14n") == etree.tostring(old, method="c14n")
    assert "/etc/a" not in stored


@pytest.mark.parametrize(
    "patch", [None, 7, [7], [{}], [{"path": ["x y"], "set": {}}], [{"path": [], "set": 1}]]
)
def test_a_damaged_way_back_is_none(patch):
    assert undo.apply(copy.deepcopy(BUNDLE), patch) is None


@settings(max_examples=150, deadline=None)
@given(
    *[st.lists(st.sampled_from(["-e", "-t", "--user", "a", "=", " ", " ", '"', "'", "\\"])).map("".join)] * 2
)
def test_options_come_back_exactly_or_with_a_gap(old, new):
    _, back = way_back(with_options(new), with_options(old))

    assert "".join(secrets.split_options(old)) == old
    assert undo.gaps(back) or definition.engine(back).get("options") == old
