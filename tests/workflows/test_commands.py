"""switchover, reload, drain, undrain and history, on a cluster in a file."""

import pytest
from lxml import etree

from pcmk_restart import api
from tests.engine.test_rolls import colocation, order
from tests.file_cluster import NODES, FileCluster, empty, shape


@pytest.mark.parametrize("name", ["kv-bundle", "store-clone"])
def test_a_switchover_moves_the_primary_and_restarts_nothing(filed, name):
    before = filed.add(name).configuration()

    assert filed.run("switchover", name, "--dry-run").result["outcome"] == "planned"
    assert filed.run("switchover", name, "--to", "node-2").verdict == (0, None)

    assert (filed.primary(name), filed.starts(name), filed.configuration()) == ("node-2", {}, before)
    assert not filed.run("switchover", name, "--to", "node-2").json["changed"]


def test_a_switchover_that_a_preference_would_undo_is_refused(filed):
    filed.add(
        "store-clone",
        "web-clone",
        '<rsc_location id="p" rsc="store-clone" role="Promoted" node="node-0" score="100"/>',
    )

    assert filed.run("switchover", "store-clone").verdict == (3, "would-not-stay")
    assert filed.run("switchover", "web-clone").verdict == (2, "bad-usage")
    assert not filed.writes


def test_a_primary_that_goes_back_is_shown_and_waited_for(filed):
    prefer = '<rsc_location id="p" rsc="store-clone" role="Promoted" node="node-0" score="100"/>'
    after = order("store-clone", "single", first_action="promote", then_action="start")
    filed.add("store-clone", "single", prefer, colocation("single", "store-clone", "Promoted"), after)

    ran = filed.run("restart", "store-clone")

    assert [
        each["effect"] for each in ran.result["steps"][-1]["collateral"] if each["resource"] == "single"
    ] == ["move"] * 2
    assert (ran.code, filed.primary("store-clone"), list(filed.roles("single"))) == (0, "node-0", ["node-0"])


def test_a_reload_signals_the_container_once_for_each_change(filed, tmp_path):
    sent, certificate = [], tmp_path / "cert.pem"

    def podman(node, arguments):
        sent.extend(arguments[1:] * (arguments[0] == "kill"))
        return 0, '[{"State": {"Running": true}}]'

    filed.add("proxy-bundle").programs["podman"] = podman
    certificate.write_text("new")
    command = "reload", "proxy-bundle", "--signal", "sigusr2", "--if-changed", certificate

    assert filed.run(*command, "--check-cmd", "false").verdict == (3, "check-failed")
    runs = [filed.run(*command) for _ in range(2)]

    assert [[step["mechanism"] for step in each.result["steps"]] for each in runs] == [["reload"], []]
    assert (sent, filed.log, filed.leftovers()) == (["--signal=USR2", "proxy-bundle-podman-0"], [], [])


def test_a_reload_never_turns_into_a_restart(filed):
    filed.add("web-clone")

    assert filed.run("reload", "web-clone", "--cmd", "true").verdict == (0, None)
    assert filed.run("reload", "web-clone", "--cmd", "false").verdict == (1, "reload-failed")
    assert filed.run("reload", "web-clone", "--signal", "HUP").verdict == (2, "bad-usage")
    filed.run("reload", "web-clone", "--cmd", "true", killed_after=2)
    assert (filed.run("recover").code, filed.log, filed.leftovers()) == (0, [], [])
    filed.run("reload", "web-clone", "--cmd", "true", "--health-cmd", "exit 127")
    assert filed.run("reload", "web-clone", "--cmd", "true").verdict == (3, "not-ready")


@pytest.fixture
def busy(tools, tmp_path):
    """node-0 has a primary, an address and a member of an all-primary bundle."""
    filed = FileCluster(tmp_path, empty(stickiness=100))
    return filed.add("store-clone", "db-bundle", "web-clone", "single", colocation("single", "web-clone"))


def test_a_drain_moves_primaries_and_traffic_first_and_undrain_brings_all_back(busy):
    before = busy.configuration()
    assert (busy.primary("store-clone"), list(busy.roles("single"))) == ("node-0", ["node-0"])

    assert busy.run("drain", "node-0", "--dry-run").result["outcome"] == "planned"
    assert busy.run("drain", "node-0").verdict == (0, None)

    moved = [busy.actions("store-clone", "promote")[0].time, busy.actions("single", "start")[0].time]
    assert max(moved) < busy.actions("web-clone", "stop")[0].time
    assert busy.root.xpath("//node[@uname='node-0']//nvpair[@name='standby']/@value") == ["on"]
    assert (busy.configuration(), busy.run("drain", "node-0").json["changed"]) == (before, False)

    second = busy.run("drain", "node-1")
    assert (second.verdict, "db-bundle" in second.err or "store-clone" in second.err) == (
        (3, "would-exceed-unavailable"),
        True,
    )

    assert busy.run("undrain", "node-0").verdict == (0, None)
    assert (busy.roles("db-bundle"), busy.configuration()) == (dict.fromkeys(NODES, "Promoted"), before)
    assert not busy.run("undrain", "node-0").json["changed"]


def test_two_drains_at_once_exclude_each_other(busy):
    runs = [each.ends() for each in [busy.spawn("drain", node, on=node) for node in NODES[:2]]]

    assert [each.code for each in runs] == [0, 3]
    assert busy.most_down("web-clone") == 1


def test_a_node_with_the_only_copy_or_the_last_vote_is_not_drained(filed):
    bans = (
        f'<rsc_location id="not-{node}" rsc="single" node="{node}" score="-INFINITY"/>' for node in NODES[1:]
    )
    filed.add("single", *bans)

    only = filed.run("drain", "node-0")
    filed.lose("node-2")

    assert (only.verdict, "single" in only.result["message"]) == ((3, "node-bound"), True)
    assert filed.run("drain", "node-1").verdict == (3, "would-lose-quorum")
    assert not filed.writes


def test_a_node_with_something_unmanaged_is_not_drained(filed):
    filed.add("web-clone").set("web-clone", "meta_attributes", is_managed="false")

    assert (filed.run("drain", "node-0").verdict, filed.writes) == ((3, "would-not-stop"), [])


def test_undrain_fails_if_a_service_does_not_come_back(filed):
    filed.add("web-clone").run("drain", "node-1")
    filed.fail("web", "start", "node-1")

    assert filed.run("undrain", "node-1").verdict == (1, "replica-failed")


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["web-clone", "kv-bundle"])
@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_undrain_fails_if_another_node_is_lost(filed, name, when):
    filed.add(name).run("drain", "node-1")
    if when == "before":
        filed.lose("node-2")

    ran = filed.run("undrain", "node-1", on_write=lambda *_: filed.lose("node-2"))

    assert (ran.verdict, "node-2 is offline" in ran.result["message"]) == ((1, "node-unavailable"), True)
    assert "node-1" in filed.roles(name)


def test_undrain_fails_if_a_service_has_failed_elsewhere_until_that_is_disabled(filed):
    only = '<rsc_location id="only" rsc="single" node="node-1" score="-INFINITY"/>'
    filed.add("web-clone").run("drain", "node-1")
    for node in NODES:
        filed.fail("single", "start", node)
    filed.add("single", only)

    assert filed.run("undrain", "node-1").verdict == (1, "replica-failed")
    assert "node-1" in filed.roles("web-clone")
    filed.set("single", "meta_attributes", target_role="Stopped")
    assert filed.run("undrain", "node-1").verdict == (0, None)


@pytest.mark.parametrize("is_rebooting", [False, True])
def test_undrain_does_not_wait_for_what_the_operator_keeps_down(filed, is_rebooting):
    filed.add("web-clone", "single", shape("single", "other"), colocation("other", "single"))
    filed.set("single", "meta_attributes", target_role="Stopped")
    for node in NODES[1:]:
        filed.set(node, "instance_attributes", standby="on")
    filed.settle()
    if is_rebooting:
        filed.lose("node-2")

    assert filed.run("undrain", "node-1").verdict == (0, None)


def test_a_drain_that_times_out_names_its_node_and_a_command_that_works(filed):
    filed.add("web-clone").frozen_until = filed.time + 100

    ran = filed.run("drain", "node-1", "--timeout", "5")

    assert (ran.result["outcome"], "node-1: waiting: stopping web-clone" in ran.err) == ("timeout", True)
    assert ran.result["message"].startswith("Gave up on node-1 after 5 s")
    assert "the nodes" not in ran.err and "node-1 on node-1" not in ran.err
    assert filed.run(*ran.result["message"].split("See: pcmk-restart ")[1].split(".")[0].split()).code == 0


def test_a_tag_names_its_resources_and_all_leaves_out_fencing(filed):
    fence = '<primitive id="fence" class="stonith" type="fence_lab"/>'
    with filed.add("single", shape("single", "other"), "web-clone", fence).editing() as root:
        root[0].append(
            etree.XML('<tags><tag id="both"><obj_ref id="single"/><obj_ref id="other"/></tag></tags>')
        )

    def planned(*names):
        return sorted(each["resource"] for each in filed.run("restart", *names, "--dry-run").json["results"])

    assert (planned("both"), planned("--all")) == (["other", "single"], ["other", "single", "web-clone"])


def test_history_keeps_the_last_runs_with_their_comments_and_outcomes(filed):
    filed.add("single").run("restart", "single", "--comment", "first <try>", killed_after=2)
    assert filed.run("status").json["resources"][0]["run"]["comment"] == "first <try>"
    filed.sleep(1)
    filed.sleep(60)
    filed.run("restart", "single", "--comment", "second", on="node-1")

    runs = filed.run("history", "single", on="node-2").json["runs"]

    assert [(each["node"], each["comment"], each["outcome"]) for each in runs] == [
        ("node-0", "first <try>", "cut-short"),
        ("node-1", "second", "restarted"),
    ]
    for _ in range(10):
        filed.run("restart", "single")
    assert [each["comment"] for each in filed.run("history").json["runs"]] == [None] * 10


def test_a_command_may_be_given_as_a_list():
    assert hash(api.Options(health=["check", "x"])) == hash(api.Options(health=("check", "x")))
