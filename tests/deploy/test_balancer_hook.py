"""examples/haproxy-backend when things go wrong. tests/live/test_balancer.py runs it against HAProxy."""

import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

HOOK = Path(__file__).parents[2] / "examples/haproxy-backend"


class RuntimeApi(socketserver.StreamRequestHandler):
    """Stands in for a proxy with one server, galera/node-1, whose connections end as the test says."""

    def handle(self):
        words = self.rfile.readline().decode().split()
        answer = ""
        if words == ["show", "stat"]:
            answer = (
                f"# pxname,svname,scur\ngalera,node-0,9\ngalera,node-1,{next(self.server.connections, 1)}"
            )
        elif words[:3] == ["set", "server", "galera/node-1"]:
            self.server.states.append(words[-1])
        elif words[0] == "set":
            answer = "No such server."
        self.wfile.write(f"{answer}\n".encode())


@pytest.fixture
def proxy():
    with socketserver.TCPServer(("127.0.0.1", 0), RuntimeApi) as server:
        server.states = []
        server.connections = iter(())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stopped():
    """A port that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused


def drain(*sockets, node="node-1", wait="30"):
    proxies = [f"127.0.0.1:{bound.getsockname()[1]}" for bound in sockets]
    argv = [sys.executable, HOOK, "drain", "galera", *proxies, "--wait", wait]
    return subprocess.run(argv, env={"PCMK_RESTART_NODE": node}, capture_output=True, text=True, timeout=60)


def test_it_waits_for_the_last_connection_and_passes_over_a_stopped_proxy(proxy, stopped):
    proxy.connections = iter([2, 1, 0])

    assert drain(stopped, proxy.socket).returncode == 0
    assert (proxy.states, list(proxy.connections)) == (["drain"], [])


def test_a_server_whose_connections_do_not_end_is_put_back(proxy):
    done = drain(proxy.socket, wait="0.1")

    assert (done.returncode, proxy.states) == (1, ["drain", "ready"])
    assert "still has 1 connections" in done.stderr


def test_it_fails_if_no_proxy_runs_or_none_knows_the_server(proxy, stopped):
    assert "None of the proxies runs" in drain(stopped).stderr
    assert "No such server" in drain(proxy.socket, node="node-7").stderr
