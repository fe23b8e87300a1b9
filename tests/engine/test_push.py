"""`push`, on a cluster in a file."""

import codecs
import random

import pytest
from lxml import etree

from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty, shape

QUICK = "--min-healthy=0"


class File(FileCluster):
    """A saved copy of a cluster's CIB, to be edited."""

    def __init__(self, cluster, name="edited"):
        (cluster.folder / name).mkdir(exist_ok=True)
        super().__init__(cluster.folder / name, cluster.path.read_text())

    def parameter(self, resource, **values):
        (primitive,) = self.root.xpath(
            "configuration/resources/*[@id=$id]/descendant-or-self::primitive/@id", id=resource
        )[:1]
        self.set(primitive, "instance_attributes", **values)
        return self

    def meta(self, resource, **values):
        self.set(resource, "meta_attributes", **values)
        return self

    def element(self, xpath, **attributes):
        """With no attributes, it is deleted."""
        with self.editing() as root:
            for element in root.xpath(xpath)[: 1 if attributes else None]:
                element.attrib.update(attributes) if attributes else element.getparent().remove(element)
        return self

    def new(self, *xml):
        return self.add(*xml, settle=False)


def located(name, node, score):
    return f'<rsc_location id="{name}-{node}" rsc="{name}" node="{node}" score="{score}"/>'


def operators(cluster):
    """The configuration without the product's records, in any order."""
    elements = cluster.root.xpath(
        "configuration//*[not(ancestor-or-self::*[starts-with(@id,'pcmk-restart')])]"
    )
    said = (each for each in elements if each.tag == "nvpair" or not each.tag.endswith("_attributes"))
    return sorted((each.tag, sorted(each.items())) for each in said)


def verdicts(ran):
    return [(each["resource"], each["outcome"], each["reason"]) for each in ran.json["results"]]


@pytest.fixture
def cluster(tools, tmp_path):
    return FileCluster(tmp_path, empty(stickiness=100)).add("web-clone", "store-clone", "single")


def test_two_clones_a_timeout_and_a_meta_attribute_are_planned_and_rolled(cluster, cli):
    file = (
        File(cluster)
        .parameter("web-clone", edition="2", password="hunter2")
        .parameter("store-clone", edition="3")
    )
    file.element("//primitive[@id='single']//op", timeout="77s").meta("single", migration_threshold="4")

    planned = cli("--cib", cluster.path, "push", file.path)
    ran = cluster.run("push", file.path, QUICK)

    assert "A plain cib-push would at once: restart" in planned.stdout
    assert "restart web-clone on node-0, node-1, node-2" in planned.stdout
    assert "+ single meta migration-threshold: 4" in planned.stdout
    assert "hunter2" not in planned.stdout + ran.out + ran.err
    assert ran.code == 0
    assert [cluster.starts(name) for name in ("web-clone", "store-clone", "single")] == [
        EACH_ONCE,
        EACH_ONCE,
        {},
    ]
    assert [cluster.most_down(name) for name in ("web-clone", "store-clone")] == [1, 1]
    assert (operators(cluster), cluster.leftovers()) == (operators(file), [])
    epoch = cluster.root.get("epoch")
    assert verdicts(cluster.run("push", file.path)) == [("the configuration", "unchanged", None)]
    assert cluster.root.get("epoch") == epoch


def test_a_new_resource_and_a_move_are_one_step(cluster):
    (home,) = cluster.roles("single")
    there = next(node for node in NODES if node != home)
    file = File(cluster).new(shape("single", "fresh"), located("single", there, "INFINITY"))

    (step,) = cluster.run("push", file.path).result["steps"]

    assert step["moves"] == [{"resource": "single", "from": home, "to": there, "interrupts": True}]
    assert (list(cluster.roles("single")), len(cluster.roles("fresh"))) == ([there], 1)


def test_a_move_that_fails_is_taken_back(cluster):
    (home,) = cluster.roles("single")
    there = next(node for node in NODES if node != home)
    before = operators(cluster)
    file = File(cluster).new(*(located("single", node, "-INFINITY") for node in NODES if node != there))
    cluster.fail("single", "start", there)

    result = cluster.run("push", file.path).result

    assert (result["outcome"], result["undone"][0]["kind"]) == ("failed", "configuration")
    assert (operators(cluster), len(cluster.roles("single"))) == (before, 1)


def test_a_resource_that_fails_goes_back_and_nothing_after_it_is_written(cluster):
    before = operators(cluster)
    file = File(cluster).parameter("web-clone", edition="bad").meta("single", priority="5")
    cluster.fail("web", "start", "node-0", lambda parameters: parameters.get("edition") == "bad")

    ran = cluster.run("push", file.path, QUICK)

    assert verdicts(ran) == [
        ("web-clone", "failed", "definition-failed"),
        ("the configuration", "skipped", "not-reached"),
    ]
    assert operators(cluster) == before


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda file: file.meta("single", target_role="Stopped"), "would-stop"),
        (lambda file: file.element("//primitive[@id='single']"), "would-stop"),
        (lambda file: file.meta("web-clone", clone_max="2"), "would-stop"),
        (
            lambda file: file.new(*(located("single", node, "-INFINITY") for node in NODES)),
            "would-not-return",
        ),
        (lambda file: file.element("//primitive[@id='web']", type="Other"), "cannot-absorb"),
        (lambda file: file.new(located("nothing", "node-0", "1")), "bad-definition"),
        (lambda file: file.set("node-1", "instance_attributes", standby="on"), "cannot-absorb"),
    ],
)
def test_a_file_is_refused_whole_before_any_write(cluster, edit, reason):
    file = File(cluster).parameter("store-clone", edition="2")
    edit(file)
    before = operators(cluster)

    ran = cluster.run("push", file.path, QUICK)

    assert (ran.code, [each for _, outcome, each in verdicts(ran) if outcome == "refused"]) == (
        3,
        [reason],
    )
    assert (operators(cluster), cluster.log, cluster.leftovers()) == (before, [], [])
    if reason == "would-stop":
        assert cluster.run("push", file.path, QUICK, "--override=would-stop").code == 0
        assert (operators(cluster), cluster.leftovers()) == (operators(file), [])
    else:
        assert cluster.run("push", file.path, QUICK, "--force").code == 3


@pytest.mark.parametrize("is_in_the_file", [False, True])
def test_an_edit_that_would_restart_everything_after_the_maintenance_is_refused(cluster, is_in_the_file):
    parameters = (
        '<instance_attributes id="t-i"><nvpair id="t-e" name="edition" value="1"/></instance_attributes>'
    )
    cluster.add(
        f'<template id="t" class="ocf" provider="lab" type="Service">{parameters}</template>',
        '<clone id="app-clone"><primitive id="app" template="t"/></clone>',
    )
    if not is_in_the_file:
        cluster.set("app-clone", "meta_attributes", maintenance="true")
    file = File(cluster).meta("app-clone", maintenance="true", priority="1")
    harmless = cluster.run("push", file.path, "--dry-run")
    before = operators(cluster)

    ran = cluster.run("push", file.element("//nvpair[@id='t-e']", value="2").path, QUICK)

    assert (harmless.code, ran.verdict, operators(cluster)) == (0, (3, "cannot-absorb"), before)
    assert "at once when Pacemaker manages it again" in ran.result["message"]


def test_with_a_base_only_the_edits_are_applied_and_a_conflict_is_refused(cluster):
    base, file = (
        File(cluster, "base"),
        File(cluster).parameter("web-clone", edition="2").meta("single", priority="1"),
    )
    cluster.set("single", "meta_attributes", migration_threshold="9")
    cluster.set("web", "instance_attributes", other="live")
    cluster.settle()

    assert cluster.run("push", file.path, "--base", base.path, QUICK).code == 0

    values = {pair.get("name"): pair.get("value") for pair in cluster.root.iter("nvpair")}
    assert [values[name] for name in ("edition", "other", "priority", "migration-threshold")] == [
        "2",
        "live",
        "1",
        "9",
    ]
    assert cluster.run("push", file.path, "--base", base.path).result["outcome"] == "unchanged"
    result = cluster.run("push", file.parameter("web-clone", edition="3").path, "--base", base.path).result
    assert (result["reason"], "edition" in result["message"]) == ("conflict", True)


def test_our_records_and_what_agents_keep_are_never_set_back(cluster):
    def kept(score):
        cluster.set("node-1", "instance_attributes", **{"master-other": score, "pgsql-data-status": score})
        with cluster.editing() as root:
            cluster._pairs(
                root.find("configuration/crm_config"), "cluster_property_set", {"db_REPL_INFO": score}
            )

    kept("1")
    cluster.run("restart", "single", QUICK)
    file = File(cluster).meta("single", priority="1")
    kept("2")
    cluster.run("restart", "single", QUICK)

    assert cluster.run("push", file.path).result["diff"] == ["+ single meta priority: 1"]
    names = "contains(@name,'REPL') or contains(@name,'-status') or @name='master-other'"
    assert cluster.root.xpath(f"//nvpair[{names}]/@value") == ["2"] * 3
    assert len(cluster.run("history", "single").json["runs"]) == 3


@pytest.mark.sampled
@pytest.mark.parametrize("writes", [10, *range(1, 30, 2)])
def test_the_same_command_carries_on_after_a_kill(cluster, writes):
    file = (
        File(cluster)
        .parameter("web-clone", edition="2")
        .parameter("single", edition="2")
        .meta("single", priority="1")
    )

    cluster.run("push", file.path, QUICK, killed_after=writes)
    cluster.sleep(30)

    assert cluster.run("push", file.path, QUICK).code == 0
    assert (operators(cluster), cluster.most_down("web-clone")) == (operators(file), 1)
    last = {each.host: each.parameters.get("edition") for each in cluster.actions("web-clone", "start")}
    assert last == dict.fromkeys(NODES, "2")
    assert (cluster.run("recover").code, cluster.leftovers()) == (0, [])


def test_a_section_with_comments_and_a_file_from_windows_give_the_same(cluster, cli):
    file = File(cluster).parameter("web-clone", edition="2")
    section = etree.tostring(file.root.find("configuration"), pretty_print=True).decode()
    forms = {
        "whole": file.path.read_bytes(),
        "section": f"<!-- <configuration> of Monday -->\n{section}".replace(
            "<resources>", "<resources><!-- ü -->"
        ).encode(),
        "windows": codecs.BOM_UTF16_LE + section.replace("\n", "\r\n").encode("utf-16-le"),
    }
    said = {cli("--cib", cluster.path, "push", "-", input=data).stdout for data in forms.values()}

    assert len(said) == 1
    assert "+ parameter edition: 2" in said.pop()
    for bad in (b"", b"<resources/>", section[:200].encode()):
        assert cli("--cib", cluster.path, "push", "-", "--json", input=bad).result["reason"] == "bad-file"


def drawn_edit(draw, file):
    name, node, number = (
        draw.choice(["web-clone", "store-clone", "single", "proxy-bundle"]),
        draw.choice(NODES),
        draw.randrange(10**6),
    )
    score = draw.choice(["50", "INFINITY", "-INFINITY"])
    service = "web-clone" if name == "proxy-bundle" else name
    first = "web-clone" if name == "single" else name
    draw.choice(
        [
            lambda: file.parameter(service, edition=draw.choice([str(number), None])),
            lambda: file.parameter(service, **{f"p{number}": "a b"}),
            lambda: file.meta(name, priority=str(number % 9)),
            lambda: file.meta(name, target_role=draw.choice(["Started", "Stopped"])),
            lambda: file.element("//op", timeout=f"{20 + number % 50}s"),
            lambda: file.element("//podman", image=f"localhost/ha:{number}"),
            lambda: file.new(shape("single", f"new{number}")),
            lambda: file.new(located(name, node, score).replace('id="', f'id="c{number}-')),
            lambda: file.new(f'<rsc_order id="o{number}" first="{first}" then="single" kind="Optional"/>'),
            lambda: file.element("//rsc_location"),
        ]
    )()


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(20))
def test_after_each_push_that_succeeds_the_configuration_is_the_files(cluster, seed):
    draw, outcomes = random.Random(seed), []
    cluster.add("proxy-bundle")
    for _ in range(3):
        file, before = File(cluster), operators(cluster)
        for _ in range(draw.randint(1, 4)):
            drawn_edit(draw, file)
        cluster.log.clear()

        ran = cluster.run("push", file.path, QUICK)

        outcomes.append(ran.code)
        assert operators(cluster) == {0: operators(file), 3: before}[ran.code]
        assert max(cluster.most_down(name) for name in ("web-clone", "store-clone", "proxy-bundle")) <= 1
        assert cluster.leftovers() == []
    print(outcomes)


def test_a_replica_is_not_moved_while_a_peer_leaves_that_still_served_when_the_deletion_began(
    tools, tmp_path
):
    cluster = FileCluster(tmp_path, empty((*NODES, "node-3"), stickiness=100)).add("web-clone", "single")
    cluster.set("web-clone", "meta_attributes", clone_max="2")
    cluster.settle()
    cluster.log.clear()
    moved, leaving = cluster.roles("web-clone")
    file = File(cluster).element("//primitive[@id='single']").new(located("web-clone", moved, "-INFINITY"))

    def shut_down():
        if cluster.actions("single", "stop"):
            cluster.after_transition, cluster.frozen_until = lambda: None, cluster.time + 3
            with cluster.editing(configuration=False) as root:
                cluster.set_transient(root, leaving, {"shutdown": 1})

    cluster.after_transition = shut_down
    ran = cluster.run("push", file.path, QUICK, "--override=would-stop")

    stops = {stop.host: stop.time for stop in cluster.actions("web-clone", "stop")}
    assert stops[leaving] < stops[moved]
    assert ran.code == 0
