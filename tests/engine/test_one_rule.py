"""Rules that several commands share, at the places where copies of them once disagreed."""

import json
from functools import partial

import pytest
from lxml import etree

from pcmk_restart.api import Cluster, Options, Result
from pcmk_restart.cli import reports
from pcmk_restart.engine.definition import pipeline
from pcmk_restart.errors import Interrupted
from pcmk_restart.formats import definition, rules
from pcmk_restart.model.request import Request
from tests.engine.test_rolls import colocation, order
from tests.file_cluster import NODES, Caller, FileCluster, empty, shape
from tests.files import run


def manifest(filed, **service):
    path = filed.folder / "services.yaml"
    path.write_text(json.dumps({"services": [{"name": "it", **service}]}))
    return path


def values(filed, name):
    return filed.root.xpath("configuration//instance_attributes/nvpair[@name=$name]/@value", name=name)


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["restart", "switchover", "drain"])
def test_the_watch_takes_nothing_from_the_time_of_the_next_stage(filed, command):
    home = filed.add("store-clone").primary("store-clone")
    subject = {"restart": ["store-clone", "--node", home], "switchover": ["store-clone"], "drain": [home]}

    ran = filed.run(command, *subject[command], "--min-healthy", "60", "--timeout", "45")

    assert ran.verdict == (0, None)


def podman(*, dead=(), missing=()):
    """Every container runs an older image than its tag names."""

    def answer(node, arguments):
        names = arguments[arguments.index("--") + 1 :] if "--" in arguments else []
        if any(name.startswith(tuple(missing)) for name in names):
            return 125, "Error: no such object"
        described = (
            {"Image": "old", "State": {"Running": not name.startswith(tuple(dead)), "ExitCode": 9}}
            for name in names
        )
        return 0, json.dumps(
            [each if "-podman-" in n else {"Id": "new"} for n, each in zip(names, described)]
        )

    return answer


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["proxy-bundle", "mq-bundle"])
@pytest.mark.parametrize(("state", "words"), [("dead", "exited with 9"), ("missing", "is gone")])
def test_the_check_agrees_with_restart_on_a_container_that_is_not_alive(filed, name, state, words):
    filed.add(name).programs["podman"] = podman(**{state: [name]})

    checked, restarted = filed.run("status", "--check"), filed.run("restart", name, "--local")

    assert checked.code == 3
    assert words in checked.json["complaint"]
    assert words in restarted.result["message"]


def test_a_missing_container_hides_no_old_image_of_another_bundle(filed):
    filed.add("proxy-bundle", "mq-bundle").programs["podman"] = podman(missing=["mq-bundle"])

    assert "proxy-bundle is outdated on node-0" in filed.run("status", "--check").json["complaint"]
    assert filed.run("restart", "proxy-bundle", "--outdated", "--dry-run").nodes == ["node-0"]


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_apply_leaves_a_definition_to_a_node_that_has_a_replica(filed, flags):
    (home,) = filed.add("single").roles("single")
    path = manifest(filed, resource="single", parameters={"edition": "2"})

    ran = filed.run("apply", path, *flags, on=next(node for node in NODES if node != home))

    assert ran.verdict == (0, "not-here")
    assert ran.result["outcome"] == "skipped"
    assert home in ran.result["message"]
    assert filed.writes == []
    assert filed.run("apply", path, on=home).result["outcome"] == "restarted"
    assert values(filed, "edition") == ["2"]


def test_a_check_sees_the_files_that_a_later_init_command_writes(filed):
    written, path = filed.folder / "written", filed.folder / "services.yaml"
    first = {
        "name": "a",
        "resource": "web-clone",
        "parameters": {"edition": "2"},
        "check": f"test -e {written}",
    }
    path.write_text(
        json.dumps({"services": [first, {"name": "b", "resource": "single", "init": f"touch {written}"}]})
    )

    assert filed.add("web-clone", "single").run("apply", path).code == 0


@pytest.mark.parametrize(
    ("owner", "name"),
    [("single", "resource-stickiness"), ("single", "our-own-meta"), (None, "migration-threshold")],
)
@pytest.mark.parametrize("describes_itself", [True, False])
def test_a_meta_attribute_is_not_written_as_a_parameter(filed, owner, name, describes_itself):
    filed.add("single")
    if owner:
        filed.set(owner, "meta_attributes", **{name: "1"})
    if not describes_itself:
        filed.programs["crm_resource"] = lambda node, arguments: (1, "")

    ran = filed.run("update", "single", f"{name}=100")

    assert ran.result["outcome"] == "refused"
    assert "meta attribute" in ran.result["message"]
    assert filed.writes == []


@pytest.mark.parametrize("tag", ["utilization", "op"])
def test_nor_is_any_other_pair_of_a_primitive(filed, tag):
    with filed.add("single").editing() as root:
        holder = root.find(".//primitive[@id='single']" + "//op" * (tag == "op"))
        pairs = etree.SubElement(holder, "meta_attributes" if tag == "op" else tag, id="pairs")
        etree.SubElement(pairs, "nvpair", id="pair", name="cpu", value="1")

    assert filed.run("update", "single", "cpu=2").verdict == (2, "unknown-parameter")


@pytest.mark.sampled
@pytest.mark.parametrize(
    "value",
    [
        "redis-cli -a {} ping",
        "user:{}@tcp(db)/x",
        "pw={}",
        "scott/{}@orcl",
        "https://hooks.example.org/{}",
        "admin {}",
        "{}",
    ],
)
def test_what_is_not_plainly_harmless_is_neither_shown_nor_stored(filed, value):
    filed.add("web-clone")

    runs = [
        filed.run("update", "web-clone", "edition=" + value.format(word)) for word in ("OLDs3cret", "n3wS")
    ]

    assert [ran.code for ran in runs] == [0, 0]
    assert "OLDs3cret" not in runs[1].out + runs[1].err + filed.path.read_text()
    assert "n3wS" not in runs[1].out + runs[1].err


@pytest.mark.parametrize("command", ["drain", "undrain"])
def test_the_advice_for_a_drain_that_is_cut_short_is_to_run_it_again(filed, command):
    def interrupt(done):
        if done == 1 and not seen:
            seen.append(True)
            raise Interrupted(2)

    seen = []
    filed.add("store-clone")
    if command == "undrain":
        filed.run("drain", "node-0")

    message = filed.run(command, "node-0", on_write=interrupt).result["message"]
    shown = run("--cib", filed.path, "status").out

    for words in (message, shown):
        assert f"pcmk-restart {command} node-0" in words
        assert "recover" not in words
        assert "the nodes" not in words


@pytest.mark.sampled
@pytest.mark.parametrize("command", ["drain", "undrain"])
def test_the_same_command_ends_a_killed_one_even_if_it_has_nothing_left_to_write(filed, command):
    filed.add("web-clone")
    other = {"drain": "undrain", "undrain": "drain"}[command]
    for writes in range(1, 9):
        filed.run(other, "node-1")
        if filed.run(command, "node-1", killed_after=writes):
            break
        filed.sleep(30)

        assert filed.run(command, "node-1").code == 0
        assert (filed.leftovers(), filed.run("recover").code) == ([], 0), writes
    assert 2 < writes < 8


def test_recover_does_not_pass_a_drain_that_is_unfinished(filed):
    filed.add("store-clone").run("drain", "node-0", killed_after=2)

    ran = filed.run("recover")

    assert ran.verdict == (3, "needs-command")
    assert ran.result["resource"] == "node-0"
    assert ran.result["message"].endswith("pcmk-restart drain node-0")
    assert filed.leftovers() == []
    assert filed.run("recover").code == 0


def test_a_reload_is_not_called_a_restart(filed):
    ran = filed.add("web-clone").run("reload", "web-clone", "--cmd", "true")
    history = reports.history(Cluster(str(filed.path)).history())

    assert ran.result["outcome"] == "restarted"
    assert "reloaded" in history
    assert "restarted" not in history


def test_a_plan_does_not_say_that_something_has_restarted(tools, tmp_path):
    filed = FileCluster(tmp_path, empty(stickiness=100))
    filed.add("web-clone", "single", colocation("single", "web-clone"), order("web-clone", "single"))

    follower = filed.run("restart", "--all", "--dry-run").json["results"][1]

    assert follower["outcome"] == "unchanged"
    assert "has restarted" not in follower["message"]
    assert "would" in follower["message"]


def test_a_plan_does_not_promise_a_question_that_it_cannot_put(tools, tmp_path):
    filed = FileCluster(tmp_path, empty((*NODES, "spare")))
    filed.add(
        shape("galera-bundle"), '<rsc_location id="no" rsc="galera-bundle" node="spare" score="-INFINITY"/>'
    )

    notes = " ".join(filed.run("restart", "galera-bundle", "--dry-run", on="spare").result["notes"])

    assert "Would ask" not in notes
    assert "Nothing was tested on node-0, node-1, node-2." in notes


@pytest.mark.parametrize(
    ("actual", "operation", "value", "kind", "holds"),
    [
        ("2.10", "gt", "2.9", "version", True),
        ("2.10", "gt", "2.9", None, False),
        ("2.9", "gt", "2.10", None, True),
        ("2.0", "eq", "2", "version", True),
        ("2.0", "eq", "2", None, False),
        ("1.5", "gt", "1.2", "number", True),
        ("1.5", "gt", "1.2", "integer", False),
        ("010", "eq", "10", "integer", True),
        ("10", "gt", "9", None, True),
        ("10", "gt", "9", "string", False),
        ("b", "gt", "A", None, True),
        ("2000000", "gt", "1000001", None, True),
        (None, "lt", "1", None, False),
        (None, "ne", "1", None, True),
    ],
)
def test_a_rule_compares_by_its_type(actual, operation, value, kind, holds):
    test = etree.Element("expression", attribute="a", operation=operation, value=value)
    if kind:
        test.set("type", kind)

    assert rules.holds(test, rules.Facts(0, {}, {"a": actual} if actual else {})) is holds


@pytest.fixture
def change_both(filed):
    """Gives two clones a new edition through the pipeline, and returns their results."""
    filed.add("web-clone", shape("web-clone", "app-clone"))

    def change(second=None):
        machine = Caller.__new__(Caller)
        vars(machine).update(cluster=filed, node="node-0", skew=0, writes=0, is_dead=False)
        vars(machine).update(_killed_after=None, _on_write=lambda number: None, sleep=filed.sleep)
        session = Cluster(_machine=machine)._session("update")
        changes = [
            pipeline.Pipeline(
                session,
                Request(f"{name}-clone", options=options or Options(), local="node-0"),
                Result(f"{name}-clone"),
                partial(definition.changed, spec=None, parameters={(name, "edition"): "2"}),
            )
            for name, options in (("web", None), ("app", second))
        ]
        session.loop.run([pipeline.in_turn(session, changes)])
        return [each.result for each in changes]

    return change


def test_the_pipeline_takes_several_resources_in_turn(filed, change_both):
    assert [result.outcome for result in change_both()] == ["restarted", "restarted"]
    assert filed.actions("web-clone", "start")[-1].time < filed.actions("app-clone", "stop")[0].time
    assert values(filed, "edition") == ["2", "2"]


def test_no_definition_is_written_before_the_last_has_passed_its_check(filed, change_both):
    assert [result.reason for result in change_both(Options(check=["false"]))] == [
        "not-reached",
        "check-failed",
    ]
    assert filed.writes == []
