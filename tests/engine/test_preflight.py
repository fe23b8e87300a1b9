"""The agent's validation and the config tests, in whole runs on a cluster in a file."""

import json

import pytest
from lxml import etree

from tests.file_cluster import EACH_ONCE


class Agent:
    """Stands for the shell that runs a validation. `judge` gives its code and complaint for some values."""

    def __init__(self, cluster, judge, files=None):
        self.judge, self.files, self.asked, self.command_lines = judge, files or {}, [], []
        answer = cluster.answer

        def with_shell(node, argv, data, env):
            self.command_lines.append(argv)
            self.data = data
            return answer(node, argv, data, env)

        cluster.answer, cluster.programs["sh"] = with_shell, self.shell

    def shell(self, node, arguments):
        if "--validate" not in arguments[1]:
            return 0, "".join(f"{self.files.get(path, '')}\n" for path in self.data.decode().split())
        primitive = etree.fromstring(self.data).find(".//primitive")
        values = {pair.get("name"): pair.get("value") for pair in primitive.iter("nvpair")}
        self.asked.append(primitive.get("id"))
        code, complaint = self.judge(values)
        return code, f"ocf-exit-reason:{complaint}\n"


def rejecting(edition, code=6):
    return lambda values: (code, f"{edition} is no edition") if values.get("edition") == edition else (0, "")


@pytest.mark.parametrize("command", ["update", "apply"])
def test_rejected_values_are_refused_before_any_write(filed, tmp_path, command):
    Agent(filed.add("store-clone"), rejecting("typo"))
    manifest = tmp_path / "services.yaml"
    service = {"name": "store", "resource": "store-clone", "parameters": {"edition": "typo"}}
    manifest.write_text(json.dumps({"services": [service]}))

    ran = filed.run(command, *(["store-clone", "edition=typo"] if command == "update" else [manifest]))

    assert (ran.code, ran.result["reason"], filed.writes) == (3, "invalid-parameters", [])
    assert "typo is no edition" in ran.result["message"]


@pytest.mark.long
def test_the_refusal_can_be_overridden(filed):
    Agent(filed.add("single"), rejecting("odd"))

    ran = filed.run("update", "single", "edition=odd", "--override", "invalid-parameters")

    assert (ran.code, filed.starts("single")) == (0, {"node-0": 1})


@pytest.mark.sampled
@pytest.mark.parametrize(
    "judge",
    [
        lambda values: (6, "the port is in use"),
        lambda values: (3, "unimplemented"),
        lambda values: (2, "usage: /usr/lib/ocf/resource.d/lab/Service start|stop"),
        lambda values: (6, "/etc/old.conf is odd"),
        rejecting("2", code=7),
        rejecting("2", code=1),
    ],
    ids=["always", "no-validation", "usage", "unchanged-file", "not-running", "generic"],
)
def test_a_no_that_nothing_explains_refuses_nothing(filed, judge):
    agent = Agent(filed.add("single"), judge, {"/etc/old.conf": 1})

    assert filed.run("update", "single", "edition=2").code == 0
    assert agent.asked


@pytest.mark.parametrize("files", [{}, {"/etc/app.conf": 2**32}], ids=["missing", "changed"])
def test_a_restart_is_refused_for_a_file_that_has_gone_or_changed_on_this_node(filed, files):
    Agent(filed.add("web-clone"), lambda values: (6, "cannot read /etc/app.conf"), files)

    ran = filed.run("restart", "web-clone", on="node-2")

    assert (ran.code, ran.result["reason"], filed.starts("web-clone")) == (3, "invalid-parameters", {})


@pytest.mark.long
def test_this_nodes_files_do_not_count_against_another_nodes_replica(filed):
    agent = Agent(filed.add("web-clone", "single"), lambda values: (6, "cannot read /etc/app.conf"))
    passive = next(node for node in EACH_ONCE if node not in filed.roles("single"))

    assert filed.run("restart", "web-clone", "--node", "node-1", on="node-0").code == 0
    assert filed.run("update", "single", "edition=2", on=passive).code == 0
    assert agent.asked == []


@pytest.mark.long
def test_a_member_that_follows_one_with_new_values_is_not_asked(filed):
    agent = Agent(filed.add("app-group"), lambda values: (0, ""))

    assert filed.run("update", "app-ip", "edition=2").code == 0
    assert set(agent.asked) == {"app-ip"}


def test_no_secret_is_on_a_command_line_or_in_the_message(filed):
    filed.add("single").set("single", "instance_attributes", password="correct horse")
    filed.settle()
    agent = Agent(filed, lambda values: (6, "correct horse fails") if "edition" in values else (0, ""))

    ran = filed.run("update", "single", "edition=2")

    assert ran.result["reason"] == "invalid-parameters"
    assert "horse" not in f"{ran.out} {ran.err} {agent.command_lines}"


SYSTEMD = '<primitive id="proxy" class="systemd" type="haproxy"/>'
MASTER = (
    "7 1 haproxy\x1f/usr/sbin/haproxy\x1f0::/system.slice/haproxy.service\x1fhaproxy\0-Ws\0-f\0/lb.cfg\0\n"
)


def haproxy(cluster, *, is_valid, worker=lambda: 8):
    def shell(node, arguments):
        if "-c" not in arguments[2:]:
            return 0, f"{MASTER}{worker()} 7 haproxy\n"
        return (0, "") if is_valid else (1, "[NOTICE] version\n[ALERT] unknown keyword 'frontned'\n")

    cluster.add(SYSTEMD).programs["sh"] = shell


@pytest.mark.parametrize("command", [["restart"], ["reload", "--cmd", "true"]], ids=lambda words: words[0])
def test_a_rejected_configuration_is_neither_restarted_nor_reloaded(filed, command):
    haproxy(filed, is_valid=False)

    ran = filed.run(command[0], "proxy", *command[1:])

    assert (ran.code, ran.result["reason"], filed.starts("proxy")) == (3, "invalid-config", {})
    assert "frontned" in ran.result["message"]


def test_what_restarts_in_the_wake_of_a_resource_is_asked_too(filed):
    haproxy(filed.add("single"), is_valid=False)
    filed.add('<rsc_order id="proxy-after-single" first="single" then="proxy"/>')
    (home,) = filed.roles("proxy")

    ran = filed.run("restart", "single", "--allow-collateral", on=home)

    assert (ran.code, ran.result["reason"], filed.starts("single")) == (3, "invalid-config", {})


def test_a_reload_counts_and_is_recorded_only_once_there_are_new_workers(filed, tmp_path):
    config, reloaded = tmp_path / "lb.cfg", tmp_path / "reloaded"
    haproxy(filed, is_valid=True, worker=lambda: 9 if reloaded.exists() else 8)

    def reload(command):
        return filed.run("reload", "proxy", "--cmd", command, "--if-changed", config, "--timeout", "4")

    config.write_text("new")
    assert reload("true").result["reason"] == "reload-failed"
    assert "has reloaded" in reload(f"touch {reloaded}").result["message"]
    assert reload("false").result["outcome"] == "unchanged"


def test_a_reload_that_nothing_can_prove_is_not_claimed(filed):
    ran = filed.add("web-clone").run("reload", "web-clone", "--cmd", "true")

    assert ran.code == 0
    assert "has reloaded" not in ran.result["message"]
