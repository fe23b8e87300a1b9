"""Every command against every guard, a failure and a timeout. One rule holds for all, so one table does."""

import json
from typing import NamedTuple

import pytest

from tests.engine.test_rolls import order
from tests.file_cluster import NODES, FileCluster, empty, shape

HOME = "node-0"  # of the primary


class Command(NamedTuple):
    arguments: tuple
    undoes: tuple = ()  # the kinds of what is put back when its step fails
    on: str = HOME


COMMANDS = {
    "restart": Command(("restart", "store-clone", "--node", HOME), ("primary",)),
    "update": Command(("update", "store-clone", "edition=2"), ("definition",), "node-1"),
    "apply": Command(("apply",), ("definition",), "node-1"),
    "switchover": Command(("switchover", "store-clone"), ("primary",)),
    "drain": Command(("drain", HOME), ("primary",)),
    "undrain": Command(("undrain", "node-1"), ("standby",)),
    "reload": Command(("reload", "store-clone", "--cmd", "true")),
    "recover": Command(("recover",), ("definition",), "node-1"),
}
STOPPING = ("restart", "update", "apply", "drain", "recover")


class Scene:
    """A primary with two peers, a clone that follows it, and a service that prefers node-1."""

    def __init__(self, folder, name):
        self.name, self.command = name, COMMANDS[name]
        self.filed = filed = FileCluster(folder, empty(stickiness=0))
        filed.add("store-clone", shape("web-clone", "app-clone"), order("store-clone", "app-clone"), "single")
        filed.set("app-clone", "meta_attributes", interleave="true")
        filed.add('<rsc_location id="wish" rsc="single" node="node-1" score="500"/>')
        assert filed.primary("store-clone") == HOME
        if name == "undrain":
            assert filed.run("drain", "node-1").code == 0
        if name == "recover":
            self._kill_an_update()
        filed.log.clear()
        self.before = filed.configuration()

    def run(self, store=None, app=None):
        """`store` and `app` are what the manifest says of the two clones."""
        change = {"parameters": {"edition": "2"}} if self.name == "apply" else {}
        services = [
            {"name": "store", "resource": "store-clone", "min_healthy": 0, **change, **(store or {})},
            {"name": "app", "resource": "app-clone", **(app or {})},
        ]
        manifest = self.filed.folder / "services.yaml"
        manifest.write_text(json.dumps({"services": services}))
        if self.name == "apply":
            ran = self.filed.run("apply", manifest, "--strict", on=self.command.on)
        else:
            ran = self.filed.run("--manifest", manifest, *self.command.arguments, on=self.command.on)
        self.filed.settle()
        return ran.code, ran.json["results"][0]

    @property
    def editions(self):
        return self.filed.root.xpath("configuration//primitive[@id='store']//nvpair[@name='edition']/@value")

    def _kill_an_update(self):
        caller = self.filed.spawn("update", "store-clone", "edition=2", on="node-1", on_write=self._die)
        self._caller = caller
        assert caller.ends() is None

    def _die(self, _):
        self._caller.is_dead = bool(self.editions)
        return 1 if self._caller.is_dead else 0


def disable(filed):
    filed.set("store-clone", "meta_attributes", target_role="Stopped")


def unmanage(filed):
    filed.set("store-clone", "meta_attributes", is_managed="false")


def lose_quorum(filed):
    with filed.editing(configuration=False) as root:
        root.set("have-quorum", "0")
    filed.frozen_until, filed.settle = float("inf"), lambda: None


def stand_by(filed):
    filed.set("node-2", "instance_attributes", standby="on")
    filed.settle()
    filed.log.clear()


class Guard(NamedTuple):
    reason: str
    commands: tuple  # those that do what it guards against
    store: dict = {}  # noqa: RUF012
    app: dict = {}  # noqa: RUF012
    prepare: object = None


ON_A_RESOURCE = tuple(name for name in COMMANDS if "drain" not in name)
ONLY_NODE_2_FAILS = 'test "$PCMK_RESTART_NODE" != node-2'
GUARDS = {
    "its check": Guard("check-failed", tuple(COMMANDS), store={"check": "false"}),
    "a dependent's check": Guard("check-failed", (*STOPPING, "undrain"), app={"check": "false"}),
    "a peer's health": Guard("peer-not-ready", (*STOPPING, "switchover"), {"health": ONLY_NODE_2_FAILS}),
    "a dependent's peer": Guard("peer-not-ready", STOPPING, app={"health": ONLY_NODE_2_FAILS}),
    "the budget": Guard("would-exceed-unavailable", STOPPING, prepare=stand_by),
    "quorum": Guard("no-quorum", tuple(COMMANDS), prepare=lose_quorum),
    "unmanaged": Guard("unmanaged", ON_A_RESOURCE, prepare=unmanage),
    "disabled": Guard("disabled", ON_A_RESOURCE, prepare=disable),
}


@pytest.mark.parametrize(
    ("name", "guard"), [(name, title) for title, guard in GUARDS.items() for name in guard.commands]
)
def test_a_guard_refuses_before_anything_is_changed(tools, tmp_path, name, guard):
    scene, guard = Scene(tmp_path, name), GUARDS[guard]
    if guard.prepare:
        guard.prepare(scene.filed)
    editions = scene.editions

    code, result = scene.run({"timeout": 15, **guard.store}, guard.app)

    assert code == 3
    assert result["reason"] == guard.reason
    assert result["undone"] == []
    assert scene.editions == editions
    if guard.prepare is not disable:
        assert scene.filed.actions("store-clone", "start", "stop", "demote") == []
        assert scene.filed.actions("app-clone", "start", "stop") == []


def fail(filed):
    """Whatever is new fails: a start on the new definition or on a node that returns, and a promotion."""
    is_drained = len(filed.roles("store-clone")) < len(NODES)
    filed.fail("store", "start", "node-1", lambda parameters: is_drained or parameters.get("edition") == "2")
    for node in NODES[1:]:
        filed.fail("store", "promote", node)


def hang(filed, name):
    """The same never get as far as to serve, and nothing fails."""
    if name in ("restart", "switchover", "drain"):

        def lose_the_scores():  # as the demote begins, so nobody is promoted
            if filed.ours("demote") and not filed.actions("store-clone", "demote"):
                with filed.editing(configuration=False) as root:
                    for node in NODES[1:]:
                        filed.set_transient(root, node, {"master-store": None})

        sleep = filed.sleep
        filed.sleep = lambda seconds: (lose_the_scores(), sleep(seconds))
        return
    as_an_agent = filed._as_an_agent

    def lag(root, node, action):
        is_new = name == "undrain" or action.parameters.get("edition") == "2"
        filed.scores = {node: -1000} if is_new else {}
        as_an_agent(root, node, action)

    filed._as_an_agent = lag


@pytest.mark.sampled
@pytest.mark.parametrize("trouble", ["failure", "timeout"])
@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if command.undoes])
def test_a_step_that_fails_or_times_out_is_undone(tools, tmp_path, name, trouble):
    scene = Scene(tmp_path, name)
    filed = scene.filed
    fail(filed) if trouble == "failure" else hang(filed, name)

    code, result = scene.run({"timeout": 20})

    assert code in (1, 4)
    assert tuple(entry["kind"] for entry in result["undone"]) == scene.command.undoes
    assert filed.primary("store-clone") == HOME
    assert scene.editions == []
    assert HOME in result["serving"]["store-clone"]
    if name == "undrain":
        assert "node-1" not in filed.roles("single")


@pytest.mark.parametrize("command", ["false", "sleep 5"], ids=["failure", "timeout"])
def test_a_reload_that_fails_or_times_out_has_nothing_to_undo(filed, command):
    ran = filed.add("web-clone").run("reload", "web-clone", "--cmd", command, "--timeout", "0.1")

    assert ran.verdict == (1, "reload-failed")
    assert ran.result["undone"] == []
    assert filed.log == []


@pytest.mark.sampled
@pytest.mark.parametrize("name", COMMANDS)
def test_with_nothing_in_the_way_each_command_succeeds_and_checks_once(tools, tmp_path, name):
    scene, log = Scene(tmp_path, name), tmp_path / "log"

    code, result = scene.run({"check": f"echo checked >>{log}"})

    assert code == 0
    assert log.read_text() == "checked\n"
    assert result["serving"]["store-clone"] == sorted(scene.filed.roles("store-clone"))
    assert result["down"].get("store-clone") == ([HOME] if name == "drain" else None)
    assert result["undone"] == []
