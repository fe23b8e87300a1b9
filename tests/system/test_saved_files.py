"""The command line on files as people save them, from other versions, with odd text, and with secrets."""

import bz2
import os
import shutil
import stat
import sys

import pytest

from lab import LabError, scale
from lab import tools as lab_tools
from tests.files import RELEASES, Copy, meta, pair, pairs, places, plan, run, status
from tests.formats.test_documents import SAVED

BROKEN = pair("bookworm-broken")
ODD = "<a> & \"b\" 'c' $(d) `e` ] \\ é 漢"


def test_each_file_as_people_save_it_gives_the_clean_result(tmp_path):
    clean = run(*BROKEN, "status", "--json")
    assert clean.code == 0
    for how, save in SAVED.items():
        for option in (1, 3):
            (tmp_path / "saved").write_bytes(save(BROKEN[option].read_text()))
            given = (*BROKEN[:option], tmp_path / "saved", *BROKEN[option + 1 :])
            assert run(*given, "status", "--json") == clean, how


def test_either_file_can_be_standard_input_but_not_both(cli):
    clean = run(*BROKEN, "status").out
    assert cli("--cib", "-", *BROKEN[2:], "status", input=BROKEN[1].read_bytes()).stdout == clean
    assert cli(*BROKEN[:3], "-", "status", input=BROKEN[3].read_text().encode("utf-16")).stdout == clean
    assert run("--cib", "-", "--crm-mon", "-", "status").code == 2


def test_a_scheduler_input_from_a_crm_report_is_read_and_planned_and_not_written(tools, tmp_path):
    cib = Copy("bookworm-healthy.cib", tmp_path)
    clean = status(*cib.option), plan(cib.option, "single")
    # A ban that has run out since then: crm_mon and crm_simulate must agree that it has.
    cib.set("/cib", {"execution-date": "946684800"}).add(
        "//constraints",
        '<rsc_location id="old" rsc="single"><rule id="r" score="-INFINITY">'
        '<date_expression id="d" operation="lt" end="2001-01-01"/></rule></rsc_location>',
    )
    packed = tmp_path / "pe-input-7.bz2"
    packed.write_bytes(content := bz2.compress(cib.option[1].read_bytes()))
    assert (status("--cib", packed), plan(("--cib", packed), "single")) == clean
    assert packed.read_bytes() == content


@pytest.mark.parametrize(
    ("option", "content", "cause"),
    [
        ("--crm-mon", "Cluster Summary:\n  * Stack: corosync\n", "is the text output of crm_mon"),
        ("--crm-mon", BROKEN[1].read_text(), "give it to --cib"),
        ("--cib", BROKEN[3].read_text(), "give it to --crm-mon"),
        ("--cib", BROKEN[1].read_text()[:9000], "is cut off"),
        ("--crm-mon", "", "is empty"),
        ("--cib", "<cib>" + "<a>" * 100_000, "nested deeper than the limit"),
        ("--cib", '<!DOCTYPE cib [<!ENTITY a "b">]><cib><configuration>&a;</configuration></cib>', "DOCTYPE"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_exits_2_with_its_cause_in_every_form_of_output(tmp_path, option, content, cause):
    path = tmp_path / "wrong"
    path.write_text(content)
    ran = run(option, path, "status", "--json")
    assert (ran.code, ran.json["error"]["reason"]) == (2, "bad-file")
    assert cause in ran.err and str(path) in ran.err
    result = plan((option, path), "single")
    assert (result["exit"], result["reason"], result["message"]) == (
        2,
        "bad-file",
        ran.json["error"]["message"],
    )


def test_a_crm_shadow_session_does_not_replace_the_file(tools, tmp_path, monkeypatch):
    shutil.copy(pair("bookworm-healthy")[1], tmp_path / "shadow.mine")
    monkeypatch.setenv("CIB_shadow", "mine")
    monkeypatch.setenv("CIB_shadow_dir", str(tmp_path))
    assert status(*BROKEN[:2])["single"]["state"] == "blocked"


def test_a_tab_in_a_manifest_is_named_with_its_line(tmp_path):
    (tmp_path / "m.yaml").write_text("services:\n\t- name: a\n")
    ran = run(*BROKEN, "apply", tmp_path / "m.yaml")
    assert ran.code == 2
    assert "m.yaml:2" in ran.err and "tab" in ran.err


def test_files_of_two_clusters_are_refused():
    ran = run(*BROKEN[:2], *pair("healthy")[2:], "status")
    assert ran.code == 2
    assert "lists the bundle galera-bundle, which" in ran.err


def test_a_resource_that_crm_mon_left_out_is_mentioned(tmp_path):
    partial = Copy("bookworm-broken.mon", tmp_path).remove("//group")
    assert "no instance of app-group. Without --inactive" in run(*BROKEN[:2], *partial.option, "status").out


@pytest.mark.skipif(bool(shutil.which("crm_mon", path="/usr/sbin:/sbin")), reason="Pacemaker is installed")
def test_without_pacemaker_only_a_cib_alone_cannot_be_read(monkeypatch):
    monkeypatch.setenv("PATH", "")
    ran = run(*BROKEN[:2], "status")
    assert ran.code == 5
    assert "Install" in ran.err and "--crm-mon" in ran.err
    result = plan(pair("bookworm-healthy"), "web-clone")
    assert result["outcome"] == "planned"
    assert any("not predicted" in note for note in result["notes"])


@pytest.fixture(params=RELEASES)
def each_release_s_tools(request, tools, monkeypatch):
    try:
        monkeypatch.setenv("PATH", f"{lab_tools.directory(request.param)}:{os.environ['PATH']}")
    except (LabError, OSError) as error:
        pytest.skip(f"the lab cannot build the tools of {request.param}: {error}")


def brief(resources):
    return {name: (r["kind"], r["mode"], r["state"], places(r)) for name, r in resources.items()}


@pytest.mark.sampled
@pytest.mark.parametrize("release", RELEASES)
def test_a_cib_alone_reads_as_its_own_cluster_read_it_with_any_release_s_tools(each_release_s_tools, release):
    for state in ("node-down", "broken"):
        both = pair(f"{release}-{state}")
        assert brief(status(*both[:2])) == brief(status(*both))
    result = plan(pair(f"{release}-healthy")[:2], "kv-bundle")
    assert (result["outcome"], len(result["steps"])) == ("planned", 3)
    assert result["steps"][-1]["switchover"]
    assert not any("Would wait" in note or "not predicted" in note for note in result["notes"])


@pytest.mark.parametrize("schema", ["pacemaker-1.1", "pacemaker-next", "pacemaker-9.0"])
def test_a_schema_that_the_tools_have_never_had_or_have_dropped_is_no_obstacle(
    each_release_s_tools, tmp_path, schema
):
    cib = Copy("bullseye-healthy.cib", tmp_path).remove("//bundle | //node_state[contains(@id, 'bundle')]")
    cib.remove("//lrm_resource[contains(@id, 'bundle')]").set("/cib", {"validate-with": schema})
    assert [each["state"] for each in status(*cib.option).values()] == ["ready"] * 5


def test_what_the_tools_do_not_know_is_refused_and_not_guessed(tools, tmp_path):
    cib = Copy("trixie-healthy.cib", tmp_path).set("/cib", {"validate-with": "pacemaker-9.0"})
    ran = run(*cib.add("//resources", '<fleet id="new"/>').option, "status")
    assert ran.code == 2
    assert "pacemaker-9.0" in ran.err and "--crm-mon" in ran.err


def test_an_exit_reason_comes_through_crm_mon_as_it_was_written(each_release_s_tools, tmp_path):
    cib = Copy("bullseye-broken.cib", tmp_path).set(
        "//lrm_rsc_op[@id='web_last_failure_0']", {"exit-reason": ODD}
    )
    cib.set("//lrm_rsc_op[@id='web_last_0']", {"exit-reason": ODD})
    assert status(*cib.option)["web-clone"]["replicas"][-1]["failure"]["cause"] == ODD


def test_an_exit_reason_cannot_move_the_cursor_or_forge_a_line(tmp_path):
    text = "bad\r\nsingle is ready\x9b2J\u202e"
    given = Copy("bookworm-broken.mon", tmp_path).set("//failure", {"exitreason": text}).option
    for ran in (run(*given, "status"), run(*given, "restart", "single")):
        assert r"bad\r\nsingle is ready\x9b2J\u202e" in ran.out + ran.err
        assert (ran.out + ran.err).replace("\n", "").isprintable()
    assert status(*given)["single"]["replicas"][0]["failure"]["cause"] == text


@pytest.mark.parametrize("resource", ["kv-bundle", "web-clone"])
def test_an_odd_node_name_stays_text_through_a_whole_plan(tools, tmp_path, resource):
    name = 'n"o<d&e]$(x) é'
    given = Copy("bookworm-healthy.cib", tmp_path).rename("node-1", name)
    for each in given.find("//*[@id]"):
        each.set("id", each.get("id").replace(name, "node-1"))
    result = plan(given.option, resource, "--node", name)
    assert (result["outcome"], result["nodes"]) == ("planned", [name])
    assert not any("not predicted" in note for note in result["notes"])


def test_an_odd_path_and_an_ascii_terminal_are_no_obstacle(cli, tmp_path):
    path = tmp_path / "-$(a) 'é\n.xml"
    shutil.copy(Copy("bookworm-broken.mon", tmp_path).set("//failure", {"exitreason": "漢"}).option[1], path)
    ran = cli("--crm-mon", path, "status", env={"PYTHONIOENCODING": "latin-1"})
    assert (ran.returncode, r"\u6f22" in ran.stdout) == (0, True)


SPY = """\
#!/bin/sh
{real} "$@"
code=$?
find "$TMPDIR" -mindepth 1 -maxdepth 1 -printf '%y %m\\n' >> {log}
exit $code
"""


@pytest.mark.parametrize("valid", [True, False])
def test_a_password_reaches_no_output_and_no_file_that_others_can_read(tools, cli, tmp_path, valid):
    cib = Copy("bookworm-healthy.cib", tmp_path)
    for name in ("web", "kv"):
        cib.add(name, pairs("instance_attributes", {"password": "hunter2"}) + meta({"secret": "hunter2"}))
    cib.set("//podman", {"options": "--env PASSWORD=hunter2", **({} if valid else {"replicas": "hunter2"})})
    spies, temporary, log = tmp_path / "spies", tmp_path / "tmp", tmp_path / "log"
    spies.mkdir()
    temporary.mkdir()
    for tool in ("crm_mon", "crm_simulate"):
        (spies / tool).write_text(SPY.format(real=shutil.which(tool) or f"/usr/sbin/{tool}", log=log))
        (spies / tool).chmod(stat.S_IRWXU)
    env = {"PATH": f"{spies}:{os.environ['PATH']}", "TMPDIR": str(temporary)}
    for command in (
        ("status", "--json"),
        ("restart", "web-clone", "kv-bundle", "--node", "node-1", "--json"),
    ):
        ran = cli("-v", *cib.option, *command, env=env)
        assert ran.returncode == (0 if valid else 2)
        assert "hunter2" not in ran.stdout + ran.stderr
    assert set(log.read_text().splitlines()) == {"d 700"}
    assert not list(temporary.iterdir())


def test_the_generated_cluster_is_what_the_real_crm_mon_makes_of_it(tools, tmp_path):
    cib, mon = scale.write(tmp_path, 20)
    generated = status("--cib", cib, "--crm-mon", mon)
    assert brief(generated) == brief(status("--cib", cib))
    assert [each["state"] for each in generated.values()] == ["ready"] * 20


def test_the_work_grows_in_step_with_the_cluster(tmp_path):
    """Counted in lines of Python executed, which unlike time does not depend on the machine."""

    def lines(count):
        cib, mon = scale.write(tmp_path, count)
        executed = 0

        def trace(frame, event, argument):
            nonlocal executed
            executed += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            assert len(status("--cib", cib, "--crm-mon", mon)) == count
        finally:
            sys.settrace(before)
        return executed

    lines(10)  # imports
    small, medium, large = lines(20), lines(120), lines(220)
    assert large - medium < (medium - small) * 1.02
