"""However a CIB or crm_mon's XML is damaged, the commands give a result or our own error."""

import copy
import os
import random

import pytest
from lxml import etree

from tests.files import Copy, meta, run

SEEDS = int(os.environ.get("PCMK_RESTART_SEEDS", "150"))
STATES = ("bookworm-broken", "trixie-healthy", "bullseye-node-down", "promote-blocked", "mid-restart")
WORDS = (
    *(
        "",
        " ",
        "0",
        "-1",
        "1.5",
        "9" * 5000,
        "²",
        "INFINITY",
        "-INFINITY",
        "true",
        "false",
        "x:",
        ":1",
        "a b",
    ),
    *("Stopped", "Promoted", "Slave", "Stopping", "remote", "'\"<]", "é\n", "(", "0000-00-00", "9999-99-99Z"),
    *("pcmk-restart-down", "pcmk-restart-hold-x", "STOPPED", "{}", '{"format":1,"running":{"node-0":[]}}'),
)
MORE = (
    '<rsc_location id="l" rsc-pattern="^w" resource-discovery="exclusive"><rule id="lr" score="1">'
    '<expression id="le" attribute="#uname" operation="gte" value="1"/>'
    '<date_expression id="ld" operation="lt" end="2999-01-01 00:00:00 +01:00"/></rule></rsc_location>'
    '<rsc_colocation id="c" rsc="proxy-bundle" with-rsc="kv-bundle" score="INFINITY"/>'
)


def mutate(root, chance):
    """One change. Each kind of element is as likely as another, however rare it is."""
    by_tag = {}
    for each in root.iterdescendants():
        by_tag.setdefault(each.tag, []).append(each)
    if not by_tag:
        return
    element, other = (chance.choice(by_tag[chance.choice(sorted(by_tag))]) for _ in range(2))
    name = chance.choice(sorted(element.attrib) or ["id"])
    kind = chance.randrange(9)
    if kind == 0:
        element.getparent().remove(element)
    elif kind == 1:
        element.addnext(copy.deepcopy(element))
    elif kind == 2:
        element.append(copy.deepcopy(other))
    elif kind == 3:
        element.tag = other.tag
    elif kind == 4:
        element[:] = []
    elif kind == 5:
        element.attrib.pop(name, None)
    elif kind == 6:
        element.set(chance.choice([name, "id-ref", "template"]), other.get("id", ""))
    else:
        word = chance.choice(WORDS)
        for each in by_tag[element.tag] if kind == 7 else [element]:
            each.set(name, word)


def damaged(seed, folder):
    chance = random.Random(seed)
    state = chance.choice(STATES)
    cib, mon = Copy(f"{state}.cib", folder), Copy(f"{state}.mon", folder)
    if state.endswith("broken") and chance.random() < 0.5:
        mon = Copy(f"{state}.by-node", folder)
    cib.add("//constraints", MORE).add("kv-bundle", meta({"target-role": "Started", "is-managed": "true"}))
    for _ in range(chance.randint(1, 8)):
        mutate(chance.choice([cib.root, mon.root]), chance)
    cib.path, mon.path = folder / "cib.xml", folder / "mon.xml"
    return chance, cib, mon


def assert_handled(given, chance):
    ran = run(*given, "status", "--json")
    assert ran.code in (0, 2), ran.err
    if ran.code:
        assert ran.json["error"]["message"]
        return 0
    assert run(*given, "status").code == 0
    names = [each["id"] for each in ran.json["resources"]]
    for name in chance.sample(names, min(len(names), 2)):
        options = chance.choice([(), (), ("--strategy", "all-at-once"), ("--node", "node-1")])
        ran = run(*given, "restart", "--json", *options, "--", name)
        assert ran.code in (0, 2, 3), ran.err
        assert all(each["message"] for each in ran.json["results"])
    return 1


def count_readable(seeds, folder, choose):
    readable = 0
    for seed in range(seeds):
        chance, cib, mon = damaged(seed, folder)
        try:
            readable += assert_handled(choose(chance, cib, mon), chance)
        except Exception as error:
            raise AssertionError(f"with seed {seed}; the files are in {folder}") from error
    return readable


@pytest.mark.long
def test_damage_to_either_file_gives_a_result_or_our_own_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")

    def choose(chance, cib, mon):
        return mon.option if chance.random() < 0.3 else (*cib.option, *mon.option)

    assert count_readable(SEEDS, tmp_path, choose) > SEEDS / 2


@pytest.mark.long
def test_damage_to_a_cib_that_the_real_tools_read_gives_a_result_or_our_own_error(tools, tmp_path):
    assert count_readable(SEEDS, tmp_path, lambda chance, cib, mon: cib.option) > SEEDS / 10


def test_the_same_seed_does_the_same_damage(tmp_path):
    first, again, other = (etree.tostring(damaged(seed, tmp_path)[2].root) for seed in (1, 1, 2))
    assert first == again != other
