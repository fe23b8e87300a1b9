"""Which meta attributes and operation timeouts are in force. Where crm_mon can tell, it is the judge."""

import time

import pytest

from pcmk_restart import cib as parser
from pcmk_restart.formats import values
from pcmk_restart.system import machine, saved
from tests.files import Copy, meta

STOPPED, STARTED = {"target-role": "Stopped"}, {"target-role": "Started"}
RESOURCES, CONFIGURATION = "//resources", "/cib/configuration"


def dated(**bounds):
    operation = {"start": "gt", "end": "lt"}[next(iter(bounds))] if len(bounds) == 1 else "in_range"
    attributes = " ".join(f'{key}="{value}"' for key, value in bounds.items())
    return f'<rule id="when" score="0"><date_expression id="d" operation="{operation}" {attributes}/></rule>'


def for_agent(name):
    return (
        f'<rule id="which" score="0"><rsc_expression id="x" class="ocf" provider="lab" type="{name}"/></rule>'
    )


def defaults(sets, section="rsc_defaults"):
    return CONFIGURATION, f"<{section}>{sets}</{section}>"


def use_template(cib, content):
    cib.add(RESOURCES, f'<template id="model" class="ocf" provider="lab" type="Service">{content}</template>')
    (web,) = cib.find("web")
    web.attrib.clear()
    web.attrib.update({"id": "web", "template": "model"})


def configured(cib, name):
    resources = parser.parse(cib.root, time.time()).resources
    return next(each for top in resources.values() for each in top.walk() if each.id == name)


def look(path):
    return saved.source(str(path), None, print, machine.Machine()).read()


@pytest.fixture
def cib(tmp_path):
    return Copy("bookworm-healthy.cib", tmp_path)


# The edits, and where the target-role that stops `web` is set; None if it is not stopped.
CASES = {
    "parent": ([("web-clone", meta(STOPPED))], "web-clone"),
    "own over parent": ([("web-clone", meta(STOPPED)), ("web", meta(STARTED))], None),
    "parent over defaults": ([defaults(meta(STOPPED)), ("web-clone", meta(STARTED))], None),
    "defaults": ([defaults(meta(STOPPED))], parser.DEFAULTS),
    "template": ([("template", meta(STOPPED))], "model"),
    "template over parent": ([("template", meta(STOPPED)), ("web-clone", meta(STARTED))], "model"),
    "own over template": ([("template", meta(STOPPED)), ("web", meta(STARTED))], None),
    "last set": ([("web", meta(STARTED) + meta(STOPPED))], "web"),
    "higher score": ([("web", meta(STARTED, score="INFINITY") + meta(STOPPED, score=1))], None),
    "id-ref of a set": ([("single", meta(STOPPED, id="s")), ("web", '<meta_attributes id-ref="s"/>')], "web"),
    "id-ref of a pair": (
        [
            ("single", meta(STOPPED, id="s")),
            ("web", '<meta_attributes id="t"><nvpair id-ref="s-target-role"/></meta_attributes>'),
        ],
        "web",
    ),
    "rule in force": ([("web", meta(STOPPED, rule=dated(end="2999-01-01 00:00:00 +02:00")))], "web"),
    "rule expired": ([("web", meta(STOPPED, rule=dated(end="2001-01-01T00:00:00Z")))], None),
    "rule to come": ([("web", meta(STOPPED, rule=dated(start="2999-01-01")))], None),
    "rule with a range": ([("web", meta(STOPPED, rule=dated(start="2001-01-01", end="2999-01-01")))], "web"),
    "defaults for this agent": ([defaults(meta(STOPPED, rule=for_agent("Service")))], parser.DEFAULTS),
    "defaults for another agent": ([defaults(meta(STOPPED, rule=for_agent("Other")))], None),
    "#default": ([("web-clone", meta(STOPPED)), ("web", meta({"target-role": "#default"}))], "web-clone"),
    "lower case": ([("web", meta({"target-role": "stopped"}))], "web"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_target_role_in_force_is_the_one_that_crm_mon_shows(tools, cib, case):
    edits, where = CASES[case]
    for place, xml in edits:
        use_template(cib, xml) if place == "template" else cib.add(place, xml)
    setting = configured(cib, "web").meta.get("target-role")
    assert (setting.where if setting and values.role(setting.value) == "Stopped" else None) == where
    web = look(cib.option[1]).resources["web-clone"]
    assert {part.target_role == "Stopped" for part in web.parts} == {where is not None}
    assert web.state == ("disabled" if where else "ready")


@pytest.mark.parametrize("word", ["false", "FALSE", "no", "n", "Off", "0"])
def test_every_spelling_of_false_is_found_where_it_is_set(tools, cib, word):
    given = cib.add("single", meta({"is-managed": word})).option
    (obstacle,) = look(given[1]).resources["single"].blockers
    assert f"is-managed={word} is set on single" in obstacle.message


def test_older_spellings_of_a_promotable_clone_and_bundle_are_read(cib):
    cib.remove("store-clone-meta_attributes").add("store-clone", meta({"master-max": 2}))
    cib.find("store-clone")[0].tag = "master"
    (engine,) = cib.find("//bundle[@id='kv-bundle']/podman")
    engine.set("masters", engine.attrib.pop("promoted-max"))
    store = configured(cib, "store-clone")
    assert (store.tag, store.promoted_max, configured(cib, "kv-bundle").promoted_max) == ("clone", 2, 1)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("300", 300), ("300s", 300), ("5min", 300), ("2m", 120), ("1h", 3600), ("500ms", 0.5), ("PT5M", 300)],
)
def test_a_timeout_is_read_in_every_spelling(cib, text, seconds):
    cib.set("//primitive[@id='web']//op[@name='start']", {"timeout": text})
    assert configured(cib, "web").timeouts["start"] == seconds


def test_a_timeout_comes_from_the_operation_then_the_template_then_the_defaults(cib):
    def operations(content, name="ops"):
        return f'<operations id="{name}">{content}</operations>'

    def stop():
        return configured(cib, "web").timeouts["stop"]

    cib.remove("//primitive[@id='web']/operations")
    assert stop() == 20
    for_stop = '<rule id="r" score="0"><op_expression id="o" name="stop"/></rule>'
    cib.add(*defaults(meta({"timeout": 40}, rule=for_stop, score=1) + meta({"timeout": 30}), "op_defaults"))
    assert (stop(), configured(cib, "web").timeouts["start"]) == (40, 30)
    use_template(cib, operations('<op id="a" name="stop" interval="0" timeout="50"/>'))
    assert stop() == 50
    cib.add(
        "app-fs", operations(f'<op id="b" name="stop" interval="0">{meta({"timeout": 60})}</op>', "shared")
    )
    cib.add("web", '<operations id-ref="shared"/>')
    assert stop() == 60


def test_a_step_may_take_as_long_as_its_operations_and_a_margin(tools, cib):
    def timeouts():
        return {name: each.timeout for name, each in look(cib.option[1]).resources.items()}

    cib.set("//op", {"timeout": "100"})
    assert timeouts() == {
        "kv-bundle": 400 + 40 + 60 + 30,  # the service, the container, the connection
        "proxy-bundle": 40 + 30,
        "store-clone": 400 + 30,
        "web-clone": 200 + 30,
        "app-group": 600 + 30,
        "single": 200 + 30,
        "remote-0": 200 + 30,
    }
