"""A replica counts as back only when it is seen to serve: by its ports, a fresh monitor, or a command."""

import re

import pytest

from pcmk_restart.agents.base import YES, No
from pcmk_restart.engine.checks.serving import Serving
from pcmk_restart.model.sight import Listener
from pcmk_restart.observer import sight
from pcmk_restart.system import network
from pcmk_restart.system.network import Knock
from tests.engine.test_rolls import colocation
from tests.file_cluster import EACH_ONCE, NODES, FileCluster, empty

NAME, ADDRESS = "proxy-bundle", "192.0.2.200"
VIP = (
    '<primitive id="vip" class="ocf" provider="heartbeat" type="IPaddr2"><instance_attributes id="vip-set">'
    f'<nvpair id="vip-ip" name="ip" value="{ADDRESS}"/></instance_attributes></primitive>'
)


class Proxy:
    """A service that listens on `old` ports. After a start, `new` gives them by its age."""

    def __init__(self, filed, monkeypatch, new, old=(80,), name=NAME):
        self.filed, self.name, self.old, self.new, self.accepted = filed, name, set(old), new, []
        self.is_at_the_address = lambda host: True
        looked_at = sight.of

        def look(machine, snapshot, resource, node):
            heard = frozenset(Listener("0.0.0.0", port) for port in self.ports(node) if resource.id == name)
            return looked_at(machine, snapshot, resource, node)._replace(listeners=heard)

        monkeypatch.setattr(sight, "of", look)
        monkeypatch.setattr(network, "knock", lambda endpoints: {e: self.knock(*e) for e in endpoints})

    def ports(self, host):
        actions = self.filed.actions(self.name, "start", "stop")
        last = [action for action in actions if action.host == host][-1:]
        if not last:
            return self.old
        return set(self.new(self.filed.time - last[0].time)) if last[0].operation == "start" else set()

    def knock(self, address, port):
        host = next(iter(self.filed.roles("vip")), None) if address == ADDRESS else address
        if port not in self.ports(host) or (address == ADDRESS and not self.is_at_the_address(host)):
            return Knock.REFUSED
        self.accepted.append(host)
        return Knock.ACCEPTED


@pytest.fixture
def proxied(tools, tmp_path):
    """node-0 has the address."""
    return FileCluster(tmp_path, empty(stickiness="INFINITY")).add(NAME, VIP, colocation("vip", NAME))


def test_a_container_that_is_slow_to_listen_is_waited_for_and_seldom_knocked_at(proxied, monkeypatch):
    proxy = Proxy(proxied, monkeypatch, lambda age: [80] if age > 15 else [])

    ran = proxied.run("restart", NAME)

    starts, stops = (proxied.actions(NAME, operation) for operation in ("start", "stop"))
    assert (ran.verdict, ran.result["notes"], proxied.starts(NAME)) == ((0, None), [], EACH_ONCE)
    assert all(stop.time > start.time + 15 for start, stop in zip(starts, stops[1:]))
    assert max(map(proxy.accepted.count, NODES)) < 15  # one in four seconds
    assert proxied.root.find("configuration/op_defaults") is None


@pytest.mark.sampled
@pytest.mark.parametrize(
    "new", [lambda age: [8080], lambda age: [80] if age < 2 else []], ids=["moves", "dies"]
)
@pytest.mark.parametrize("here", [NODES[0], pytest.param(NODES[1], marks=pytest.mark.long)])
def test_a_replica_that_stops_answering_ends_the_roll_and_a_retry_goes_no_further(
    proxied, monkeypatch, new, here
):
    Proxy(proxied, monkeypatch, new)

    for _ in range(2):
        ran = proxied.run("restart", NAME, "--timeout", "20", on=here)

        assert (ran.verdict, list(proxied.starts(NAME))) == ((1, "unhealthy"), ["node-1"])
        assert (
            "port 80" in ran.result["message"]
            and f"{NAME} serves on node-0, node-2." in ran.result["message"]
        )
    assert (proxied.starts("vip"), proxied.run("status", "--check").code) == ({}, 3)


@pytest.mark.parametrize("evidence", ["ports", "health"])
def test_a_service_with_an_agent_that_dies_soon_after_its_start_costs_one_replica(
    tools, tmp_path, monkeypatch, evidence
):
    filed = FileCluster(tmp_path, empty(stickiness="INFINITY"))
    filed.add("web-clone", VIP, colocation("vip", "web-clone"))
    proxy = Proxy(filed, monkeypatch, lambda age: [80] if age < 4 else [], name="web-clone")

    def health(self, resource, replica):
        yield from ()
        return YES if proxy.ports(replica.host) else No("it has died")

    if evidence == "health":
        monkeypatch.setattr(Serving, "_health", health)
    ran = filed.run("restart", "web-clone", *(["--health-cmd", "true"] if evidence == "health" else []))

    assert (ran.verdict, filed.starts("web-clone"), filed.starts("vip")) == (
        (1, "unhealthy"),
        {"node-1": 1},
        {},
    )


def test_a_drain_puts_back_a_service_that_dies_soon_after_it_has_moved(tools, tmp_path, monkeypatch):
    filed = FileCluster(tmp_path, empty(stickiness="INFINITY")).add("single")
    proxy = Proxy(filed, monkeypatch, lambda age: [80] if age < 4 else [], name="single")
    dying = proxy.ports
    proxy.ports = lambda host: {80} if host == "node-0" else dying(host)

    ran = filed.run("drain", "node-0")

    assert (ran.verdict, filed.roles("single")) == ((1, "unhealthy"), {"node-0": "Started"})


def test_a_port_that_is_dropped_on_purpose_is_named_and_waited_for_only_once(proxied, monkeypatch):
    Proxy(proxied, monkeypatch, lambda age: [80], old=(80, 8404))

    ran = proxied.run("restart", NAME)

    assert [step["seconds"] > 25 for step in ran.result["steps"]] == [True, False, False]
    assert (ran.code, ["port 8404" in note for note in ran.result["notes"]]) == (0, [True])


@pytest.mark.sampled
@pytest.mark.parametrize("option", [("--health-cmd", "true"), ("--min-healthy", "0")])
def test_a_health_command_replaces_the_ports_and_min_healthy_0_skips_them(proxied, monkeypatch, option):
    proxy = Proxy(proxied, monkeypatch, lambda age: [8080])

    assert (proxied.run("restart", NAME, "--local", *option).verdict, proxy.accepted) == ((0, None), [])


def test_an_address_that_does_not_answer_in_its_new_place_is_moved_back(proxied, monkeypatch):
    Proxy(proxied, monkeypatch, lambda age: [80]).is_at_the_address = lambda host: host == "node-0"

    ran = proxied.run("restart", NAME, "--local")

    assert (ran.verdict, list(proxied.roles("vip")), proxied.starts(NAME)) == (
        (1, "unhealthy"),
        ["node-0"],
        {},
    )
    assert ("moved vip back to node-0" in ran.result["message"], proxied.leftovers()) == (True, [])


def test_traffic_does_not_move_to_a_replica_that_refuses_connections(proxied, monkeypatch):
    proxy = Proxy(proxied, monkeypatch, lambda age: [80])
    proxy.ports = lambda host: {80} if host == "node-0" else set()

    assert (proxied.run("restart", NAME, "--local").verdict, proxied.log) == ((3, "peer-not-ready"), [])


def test_undrain_waits_for_the_ports_that_answered_before_the_drain(filed, monkeypatch):
    Proxy(filed.add(NAME), monkeypatch, lambda age: [80] if age > 15 else [])
    assert filed.run("drain", "node-0").code == 0

    assert filed.run("undrain", "node-0").verdict == (0, None)

    assert filed.time > filed.actions(NAME, "start")[-1].time + 15
    assert '"ports":[80]' not in "".join(filed.root.xpath("//nvpair/@value"))


def kill(filed, host, interval=60000):
    """Have the next monitor find it dead. The default is a container's."""
    with filed.editing(configuration=False) as root:
        monitor = f"monitor_{interval}"
        (entry,) = root.xpath("//node_state[@uname=$host]//*[contains(@id,$name)]", host=host, name=monitor)
        key, failure = entry.get("transition-key"), entry.makeelement(entry.tag, entry.attrib)
        name = re.sub(monitor, "last_failure_0", entry.get("id"))
        call = str(max(map(int, entry.xpath("../*/@call-id"))) + 1)
        failure.attrib.update({"id": name, "rc-code": "7", "call-id": call, "transition-magic": f"0:7;{key}"})
        entry.addnext(failure)


@pytest.mark.parametrize("when", [1, 2], ids=["in-its-step", "at-the-end"])
def test_a_container_on_another_node_that_has_died_is_found_by_a_fresh_monitor(filed, when):
    monitors = []

    def die_at_that_monitor(number):
        if filed.ours("monitor"):  # this write takes the set away again
            monitors.append(number)

    def on_transition():
        if filed.ours("monitor") and len(monitors) == when - 1:
            filed.after_transition = lambda: None
            kill(filed, "node-1")

    filed.add(NAME).after_transition = on_transition

    ran = filed.run("restart", NAME, "--node", "node-1", on_write=die_at_that_monitor)

    assert (ran.code, filed.ours("monitor"), f"{NAME} serves on node-0, node-2." in ran.out) == (1, [], True)


def test_where_the_schema_is_too_old_for_that_the_next_regular_monitor_is_waited_for(tools, tmp_path):
    filed = FileCluster(tmp_path, empty().replace("pacemaker-3.9", "pacemaker-3.2")).add(NAME)
    with filed.editing() as root:
        root.set("validate-with", "pacemaker-3.2")

    ran = filed.run("restart", NAME, "--node", "node-1")

    assert (ran.code, ran.result["steps"][0]["seconds"] > 60) == (0, True)


def unless_on(node, condition="true"):
    return f'[ "$PCMK_RESTART_NODE" != {node} ] || ! {condition}'


def test_a_peer_that_fails_the_health_command_refuses_the_step_unless_that_is_overridden(filed):
    command = "restart", "web-clone", "--local", "--health-cmd", unless_on("node-2")

    refused = filed.add("web-clone").run(*command)

    assert (refused.verdict, filed.log) == ((3, "peer-not-ready"), [])
    assert "--override peer-not-ready" in refused.result["message"]
    assert filed.run(*command, "--override", "peer-not-ready").verdict == (0, None)


def test_replicas_that_all_fail_the_health_command_can_be_mended_by_their_restart(filed, tmp_path):
    health = f"test -e {tmp_path}/$PCMK_RESTART_NODE"

    def mend():
        for action in filed.actions("web-clone", "start"):
            (tmp_path / action.host).touch()

    filed.add("web-clone").after_transition = mend

    assert (filed.run("restart", "web-clone", "--health-cmd", health).code, filed.starts("web-clone")) == (
        0,
        EACH_ONCE,
    )


def test_a_candidate_that_fails_the_health_command_is_refused_before_the_demote(filed):
    ran = filed.add("store-clone").run("switchover", "store-clone", "--health-cmd", "false")

    assert (ran.verdict, filed.log) == ((3, "peer-not-ready"), [])


def test_an_update_whose_first_replica_has_died_by_the_end_goes_back(filed, tmp_path):
    dead, before = tmp_path / "dead", filed.add("web-clone").configuration()

    def die_late():
        starts = filed.actions("web-clone", "start")
        if len(starts) == 3:
            dead.touch()
        elif len(starts) > 3:
            dead.unlink(missing_ok=True)

    filed.after_transition = die_late

    ran = filed.run(
        "update", "web-clone", "edition=2", "--health-cmd", unless_on("node-0", f"test -e {dead}")
    )

    assert (ran.verdict, filed.most_down("web-clone")) == ((1, "definition-failed"), 1)
    assert [action.parameters.get("edition") for action in filed.actions("web-clone", "start")[3:]] == [
        None
    ] * 3
    assert [each for each in filed.configuration() if each[0] == "nvpair"] == [
        e for e in before if e[0] == "nvpair"
    ]


def test_a_way_back_that_a_broken_node_holds_up_is_finished_by_recover(filed):
    filed.add("web-clone").fail("web", "start", "node-2")

    ran = filed.run("update", "web-clone", "edition=2")

    assert (ran.verdict, filed.most_down("web-clone")) == ((1, "definition-failed"), 1)
    assert "The new definition still runs on node-0, node-1." in ran.result["message"]
    filed.faults.clear()
    assert (filed.run("recover").code, filed.most_down("web-clone"), filed.leftovers()) == (0, 1, [])
    assert {
        a.host: a.parameters.get("edition") for a in filed.actions("web-clone", "start")
    } == dict.fromkeys(NODES)


def leave_pending(filed, path):
    """Show this action as under way, and keep Pacemaker from finishing it."""
    filed.frozen_until = filed.time + 1000
    with filed.editing(configuration=False) as root:
        (entry,) = root.xpath(path)
        entry.attrib.update({"op-status": "-1", "rc-code": "193", "call-id": "-1"})


def test_a_start_counts_only_once_its_first_monitor_has_answered(filed):
    def leave_the_monitor_pending():
        if filed.starts("web-clone"):
            leave_pending(filed, "//node_state[@uname='node-0']//lrm_rsc_op[@interval!='0']")

    filed.add("web-clone").after_transition = leave_the_monitor_pending

    ran = filed.run("restart", "web-clone", "--local", "--timeout", "20")

    assert (ran.code, "waiting for its first monitor" in ran.result["message"]) == (4, True)


def test_a_fresh_monitor_under_way_is_not_taken_for_the_first_which_would_begin_the_checks_anew(filed):
    def leave_the_monitor_pending():
        if filed.ours("monitor"):
            leave_pending(filed, "//node_state[@uname='node-1']//*[contains(@id,'_monitor_60000')]")

    filed.add(NAME).after_transition = leave_the_monitor_pending

    ran = filed.run("restart", NAME, "--node", "node-1", "--timeout", "20")

    assert (ran.verdict, "first monitor" in ran.out + ran.err) == ((0, None), False)
