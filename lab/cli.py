"""The command line of the lab."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from lab import demo, rootfs, tools
from lab.clients import GaleraClient
from lab.cluster import Cluster, rack, resources
from lab.cluster.config import Voting
from lab.host import CHECKOUT, LabError

VOTING = {"device": Voting(device=True), "tie-breaker": Voting(tie_breaker=True)}


def build(options: argparse.Namespace) -> int:
    rootfs.venv(options.release)
    tools.directory(options.release)
    if options.heavy:
        rootfs.heavy(options.release)
    if options.systemd:
        rootfs.systemd(options.release)
    return 0


def show_tools(options: argparse.Namespace) -> int:
    print(tools.directory(options.release))
    return 0


def up(options: argparse.Namespace) -> int:
    cluster = Cluster(options.name, options.release, options.nodes, systemd=options.systemd)
    wanted = [cluster.resource(name) for name in options.resources]
    cluster.up(detach=True)
    try:
        if options.quorum:
            cluster.set_voting(VOTING[options.quorum])
        if options.fencing:
            cluster.enable_fencing()
        if wanted:
            cluster.add(*wanted)
    except BaseException:
        cluster.down()
        raise
    print(cluster.describe())
    return 0


def add(options: argparse.Namespace) -> int:
    Cluster.attach(options.name).add(*options.resources)
    return 0


def reset(options: argparse.Namespace) -> int:
    Cluster.attach(options.name).reset()
    return 0


def down(options: argparse.Namespace) -> int:
    Cluster(options.name).down()
    return 0


def show_clusters(options: argparse.Namespace) -> int:
    for cluster in map(Cluster.attach, rack.names()):
        print(cluster.name, cluster.release, len(cluster.nodes), sep="\t")
    return 0


def _in_node(options: argparse.Namespace) -> list[str]:
    node = f"node-{options.node}" if options.node.isdigit() else options.node
    env = {name: os.environ[name] for name in ("TERM", "NO_COLOR", "COLUMNS") if name in os.environ}
    cwd = str(Path.cwd()) if Path.cwd().is_relative_to(CHECKOUT) else "/"
    return Cluster.attach(options.name).command(node, *(options.argv or ["bash"]), env=env, cwd=cwd)


def on(options: argparse.Namespace) -> int:
    argv = _in_node(options)
    os.execvp(argv[0], argv)


def client(options: argparse.Namespace) -> int:
    argv = rack.Rack(options.name).on_network(*(options.argv or ["bash"]))
    os.execvp(argv[0], argv)


def galera_client(options: argparse.Namespace) -> int:
    with GaleraClient(Cluster.attach(options.name), options.limit) as galera:
        try:
            code = subprocess.call(_in_node(options), stdout=sys.stderr, timeout=options.limit)
        except subprocess.TimeoutExpired:
            raise LabError(f"the command did not end within {options.limit:g} s") from None
    print(json.dumps({"exit": code, **dataclasses.asdict(galera.report)}))
    return code


def run_demo(options: argparse.Namespace) -> int:
    return demo.run(options.release, options.service)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab/lab", description="Real Pacemaker clusters on one machine.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    name, release = os.environ.get("LAB_NAME", "lab"), os.environ.get("LAB_RELEASE", rootfs.DEFAULT_RELEASE)
    for word, function, summary in [
        ("build", build, "build and cache a release's root filesystem"),
        ("up", up, "bring up a cluster, with resources from the catalogue"),
        ("add", add, "add resources from the catalogue"),
        ("on", on, "run a command in a node"),
        ("client", client, "run a command of this machine on the cluster's network"),
        (
            "galera-client",
            galera_client,
            "run a command in a node while writing to Galera, and report as JSON",
        ),
        ("reset", reset, "make a cluster empty and healthy again"),
        ("down", down, "take a cluster down"),
        ("list", show_clusters, "list the clusters that are up"),
        ("tools", show_tools, "print a directory with a release's Pacemaker tools, for use on files"),
        ("demo", run_demo, "roll a real service in a cluster of its own, while a client uses it"),
    ]:
        command = commands.add_parser(word, help=summary, description=summary)
        command.set_defaults(function=function)
        if word not in ("build", "list", "tools", "demo"):
            command.add_argument("--name", default=name, help="the cluster (default: %(default)s)")
        if word in ("build", "up", "tools", "demo"):
            command.add_argument("--release", default=release, choices=rootfs.RELEASES)
        if word == "build":
            command.add_argument(
                "--heavy", action="store_true", help="also the one with RabbitMQ and PostgreSQL"
            )
            command.add_argument("--systemd", action="store_true", help="also the one with systemd")
        if word == "demo":
            command.add_argument("service", nargs="?", default="galera", choices=demo.SERVICES)
        if word == "up":
            command.add_argument("--nodes", type=int, default=3, help="how many (default: %(default)s)")
            command.add_argument("--quorum", choices=VOTING, help="a quorum device, or auto_tie_breaker")
            command.add_argument("--fencing", action="store_true", help="add a fence device, and use it")
            command.add_argument("--systemd", action="store_true", help="boot systemd, with shared disks")
        if word in ("up", "add"):
            count = "*" if word == "up" else "+"
            command.add_argument("resources", nargs=count, help=", ".join(resources.CATALOGUE))
        if word == "galera-client":
            command.add_argument("--limit", type=float, default=900, help="seconds (default: %(default)s)")
        if word in ("on", "galera-client"):
            command.add_argument("node", help="node-0, or just 0")
        if word in ("on", "client", "galera-client"):
            command.add_argument("argv", nargs=argparse.REMAINDER, help="the command (default: a shell)")
    return parser


def main() -> int:
    options = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if os.geteuid() != 0 and options.function is not show_tools:
            raise LabError("the lab needs root")
        return int(options.function(options))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
