"""The ports that a service listens on, and whether they answer."""

import os
import socket
import sys

import pytest

from pcmk_restart.model.sight import Listener
from pcmk_restart.system import containers, listeners, network, proc
from pcmk_restart.system.engines.command_line import CommandLine
from pcmk_restart.system.machine import Machine
from pcmk_restart.system.network import Endpoint, Knock

ROW = "   0: {}:{:04X} 00000000:0000 {} 00000000:00000000 00:00000000 00000000  0  0 {} 1 0\n"


@pytest.mark.skipif(sys.byteorder != "little", reason="the rows are those of a little-endian kernel")
def test_only_the_services_own_listening_sockets_count_and_none_on_loopback():
    rows = [
        ("00000000", 80, "0A", 1),
        ("0" * 32, 443, "0A", 2),
        ("0A0200C0", 8080, "0A", 3),
        ("0100007F", 9000, "0A", 4),
        ("0" * 24 + "01000000", 9001, "0A", 5),
        ("0000000000000000FFFF00000100007F", 9002, "0A", 6),
        ("0A0200C0", 9003, "01", 7),
        ("00000000", 22, "0A", 99),
    ]

    found = listeners._listening("".join(ROW.format(*row) for row in rows), set("1234567"))

    assert {each.port for each in found if each.is_public} == {80, 443, 8080}
    assert {each.port for each in found if each.takes("192.0.2.200")} == {80, 443}


def test_a_service_is_found_by_its_pid_file_and_a_port_answers_until_it_is_closed(tmp_path, monkeypatch):
    (pid_file := tmp_path / "pid").write_text(f"{os.getpid()}\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = Endpoint(*server.getsockname())

        found = proc.of_services([proc.Service("web", "ocf:x:Web", (str(pid_file),))])

        assert endpoint in listeners.of_processes(found)
        assert proc.of_services([proc.Service("web", "ocf:x:Web", (str(tmp_path),))]) == set()
        assert network.knock([endpoint]) == {endpoint: Knock.ACCEPTED}
    assert network.knock([endpoint]) == {endpoint: Knock.REFUSED}


def test_the_control_port_that_a_container_was_started_with_is_not_the_services(monkeypatch):
    """The CIB may name another by now."""
    shown = {"State": {"Pid": os.getpid()}, "Config": {"Env": ["HOME=/", "PCMK_remote_port=3123"]}}
    monkeypatch.setattr(CommandLine, "inspect", lambda *arguments: shown)
    monkeypatch.setattr(proc, "sees_the_node", lambda: True)
    monkeypatch.setattr(listeners, "of_processes", lambda pids: {Listener("::", 3123), Listener("::", 5672)})

    found = listeners.of_container(Machine(), "mq-bundle-podman-0", containers.inspect(Machine(), "any"))

    assert found == {Listener("::", 5672)}
