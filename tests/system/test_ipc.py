"""Naming the cause when Pacemaker's tools cannot connect. tests/live/test_container.py has the real thing."""

import os
import socket

import pytest

from pcmk_restart.system import ipc
from pcmk_restart.system.ipc import Facts, Server

HOST = (189, 189)
WELL = Facts(
    server=Server(None, HOST),
    contained=True,
    any_socket=True,
    shared_memory=True,
    marker=False,
    ids=HOST,
    privileged=True,
)


@pytest.mark.parametrize(
    ("changes", "reason", "advice"),
    [
        ({"server": None, "any_socket": False}, "no-host-network", "--net=host"),
        ({"shared_memory": False}, "no-host-ipc", "--ipc=host"),
        ({"ids": (101, 102)}, "id-mismatch", "runs as 189:189, but here hacluster and haclient are 101:102"),
        ({"ids": None}, "id-mismatch", "do not exist"),
        ({"marker": True}, "socket-kind", "Remove that file"),
        ({"server": Server("/run", HOST)}, "socket-kind", "Create that file"),
        ({"server": Server("/run", None)}, "socket-kind", "--volume /run:/run"),
        ({"server": Server(None, (65534, 65534))}, "user-namespace", "--userns=host"),
        ({"privileged": False, "contained": False}, "no-privileges", "as root"),
        ({}, "no-cluster", "starting or stopping"),
        ({"server": Server(None, (0, 0)), "ids": (101, 102)}, "no-cluster", "starting or stopping"),
        ({"contained": False, "shared_memory": False}, "no-cluster", "starting or stopping"),
    ],
)
def test_each_trap_has_a_name_and_a_remedy(changes, reason, advice):
    error = ipc.explain(WELL._replace(**changes))
    assert error.reason == reason
    assert advice in error.message


def test_a_container_that_is_set_up_well_is_told_of_the_change_in_pacemaker_3_0_1():
    assert "same side of Pacemaker 3.0.1" in ipc.explain(WELL).message
    assert "3.0.1" not in ipc.explain(WELL._replace(contained=False)).message


@pytest.mark.parametrize("where", [{"contained": True}, {"contained": False, "any_socket": False}])
def test_a_stopped_cluster_is_never_blamed_on_the_container(where):
    stopped = WELL._replace(server=None, shared_memory=False, marker=True, ids=None, **where)
    error = ipc.explain(stopped)
    assert error.reason == "no-cluster"
    assert "not running" in error.message
    assert "container" not in error.message


@pytest.fixture
def listen(tmp_path_factory, monkeypatch):
    """Sockets in a folder of the test's. They are all that the product is shown."""
    folder, sockets, every = tmp_path_factory.mktemp("s"), [], ipc._named_sockets
    monkeypatch.setattr(
        ipc, "_named_sockets", lambda: {k: v for k, v in every().items() if k.startswith(f"{folder}/")}
    )

    def on(name):
        sockets.append(socket.socket(socket.AF_UNIX))
        sockets[-1].bind(str(folder / name))
        sockets[-1].listen()
        return folder / name

    yield on
    for each in sockets:
        each.close()


def test_the_ids_are_those_of_whoever_listens(listen):
    assert ipc.gather().server is None
    path = listen("cib_ro")
    assert ipc.gather().server == Server(str(path.parent), (os.geteuid(), os.getegid()))
    assert not ipc.is_absent()


def test_the_socket_of_a_bundles_guest_is_not_taken_for_the_hosts(listen):
    path = listen("cib_ro")
    path.unlink()  # as if it were in another container's filesystem
    assert ipc.gather().server is None

    listen("pengine")

    assert ipc.gather().server == Server(str(path.parent), None)


def test_a_cluster_whose_cib_manager_is_being_respawned_is_not_absent(monkeypatch):
    monkeypatch.setattr(ipc, "_named_sockets", lambda: {"/dev/log": False, "@pengine@@@": True})
    assert not ipc.is_absent()
    monkeypatch.setattr(ipc, "_named_sockets", lambda: {"/dev/log": False})
    assert ipc.is_absent()


def test_a_new_entry_replaces_its_namesake_and_wins_over_one_with_the_same_id(tmp_path):
    group = tmp_path / "group"
    group.write_text("root:x:0:\nssh:x:189:\nhaclient:x:101:\nhaclients:x:102:")
    ipc.put_first(str(group), "haclient:x:189:")
    assert group.read_text() == "haclient:x:189:\nroot:x:0:\nssh:x:189:\nhaclients:x:102:\n"
    assert list(tmp_path.iterdir()) == [group]
