"""Clusters as the guides of SAP, Azure, DRBD and booth lay them out: each at fault, and then healthy."""

import copy

import pytest
from lxml import etree

from tests.conftest import CHECKOUT

pytestmark = pytest.mark.usefixtures("tools")
CHECK = "status", "--check"


@pytest.fixture
def on(cli, tmp_path):
    """Runs a command on a fixture, after edits: an XPath, and the attributes to set or None to delete."""

    def run(name, *arguments, edits=()):
        root = etree.parse(str(CHECKOUT / f"fixtures/cib/{name}.cib.xml")).getroot()
        for xpath, change in dict(edits).items():
            assert root.xpath(xpath), xpath
            for element in root.xpath(xpath):
                if change is None:
                    element.getparent().remove(element)
                elif isinstance(change, str):
                    element.append(copy.deepcopy(etree.XML(change)))
                else:
                    element.attrib.update(change)
        (tmp_path / "cib.xml").write_bytes(etree.tostring(root))
        return cli("--cib", tmp_path / "cib.xml", *arguments, "--json")

    return run


KNOWN_HOST = {"//nvpair[@value='web-a.example.net']": {"value": "web-a"}}
ENABLED = {"//nvpair[@name='target-role']": None}
LEVELS = "//fencing-level[@target='web-a']"


@pytest.mark.parametrize(
    ("name", "edits", "cause"),
    [
        ("health-score-attribute", {}, "#health-azure is -1000000 on sap-b"),
        ("peer-barred-by-agent-attribute", {}, "drbd-promotion-score-sql is -1000000 on st2"),
        (
            "peer-barred-by-agent-attribute",
            {"//status//nvpair[@value='-1000000']": None},
            "is not set on st2",
        ),
        ("node-has-no-fence-device", {}, "no fence device knows it"),
        (
            "node-has-no-fence-device",
            {**KNOWN_HOST, "//primitive[@id='fence-web-a']": {"type": "fence_kdump"}},
            "crash dump",
        ),
        ("fence-device-banned-from-survivor", {}, "cli-ban-fence-web-a-on-web-b"),
        ("fencing-levels-cannot-succeed", {}, "fence-web-a is disabled"),
        (
            "fencing-levels-cannot-succeed",
            {**ENABLED, f"{LEVELS}[@index='2']": {"devices": "fence-web-a,fence-web-b"}},
            "does not know it",
        ),
        ("check-passes-ers-beside-central", {}, "no ERS on another node"),
    ],
)
def test_the_check_names_what_keeps_a_service_from_failing_over(on, name, edits, cause):
    ran = on(name, *CHECK, edits=edits)

    assert ran.returncode == 3
    assert cause in ran.json["complaint"]
    assert ("cannot-fail-over", "warning") in {
        (each["kind"], each["severity"]) for each in ran.json["findings"]
    }


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        ("passive-booth-site", {}),
        ("stopped-outside-its-hours", {}),
        ("failback-cause-unnamed", {}),
        ("update-under-site-rule", {}),
        ("peer-barred-by-agent-attribute", {"//status//nvpair[@value='-1000000']": {"value": "1103"}}),
        ("node-has-no-fence-device", KNOWN_HOST),
        ("fence-device-banned-from-survivor", {"//rsc_location": {"node": "web-a"}}),
        (
            "fencing-levels-cannot-succeed",
            {
                **ENABLED,
                "//rsc_location": None,
                "//lrm_resource[@id='fence-web-a']/*[@operation='stop']": {"operation": "start"},
            },
        ),
    ],
)
def test_a_healthy_cluster_of_the_same_shape_passes(on, name, edits):
    assert on(name, *CHECK, edits=edits).json["findings"] == []


def test_to_name_what_is_stopped_by_design_is_to_say_that_it_should_run(on):
    (finding,) = on("passive-booth-site", *CHECK, "app").json["findings"]

    assert (finding["kind"], finding["severity"]) == ("down", "critical")
    assert [each["resource"] for each in on("passive-booth-site", "restart", "--all").json["results"]] == [
        "booth"
    ]


@pytest.mark.parametrize(
    ("name", "command", "reason", "words"),
    [
        ("health-score-attribute", "drain sap-a", "would-not-return", "#health-azure"),
        ("peer-barred-by-agent-attribute", "drain st1", "would-not-return", "drbd-promotion-score-sql"),
        ("ensa1-restart-fails-back", "restart central", "would-lose-data", "enqueue lock"),
        ("ensa2-without-replicator", "restart central", "would-lose-data", "no ERS"),
        ("update-under-site-rule", "update booth-ip ip=192.0.2.99", "bad-definition", "set by a rule"),
        ("undrain-standby-on-fail", "undrain nas-a", "node-unavailable", "crm_resource --cleanup"),
    ],
)
def test_a_plan_that_would_do_harm_is_refused_with_no_advice_to_override(on, name, command, reason, words):
    result = on(name, *command.split()).result

    assert (result["outcome"], result["reason"]) == ("refused", reason)
    assert words in result["message"]
    assert "--override" not in result["message"]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "command", "moves"),
    [
        ("undrain-unique-clone", "undrain smb-a", [("addr-clone", "smb-b", "smb-a")]),
        ("undrain-before-unfencing", "undrain n1", []),
        ("undrain-hides-attribute-failback", "undrain g1", [("g1-front", "g3", "g1")]),
        ("failback-cause-unnamed", "restart central", [("central", "sap-a", "sap-a")]),
        ("failback-cause-unnamed", "drain sap-a", [("central", "sap-a", "sap-b")]),
    ],
)
def test_a_plan_has_the_moves_that_pacemaker_would_make(on, name, command, moves):
    (step,) = on(name, *command.split()).result["steps"]

    assert [(move["resource"], move["from"], move["to"]) for move in step["moves"]] == moves


def test_the_cause_of_a_failback_is_named(on):
    assert "cli-prefer-central" in " ".join(on("failback-cause-unnamed", "drain", "sap-a").result["notes"])


def test_a_standby_by_a_failure_does_not_pass_for_a_drain(on):
    assert on("undrain-standby-on-fail", "drain", "nas-a").result["outcome"] == "planned"


def test_the_plan_of_an_nfs_servers_move_names_its_grace_period(on):
    assert "grace period" in " ".join(on("stopped-outside-its-hours", "drain", "nas-a").result["notes"])
