"""Measure how CPU time and memory grow with the size of a cluster, on generated files. Needs no root."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lab.host import CHECKOUT, LabError

NODES = [f"node-{number}" for number in range(32)]
DUMMY, PODMAN, REMOTE = "ocf:pacemaker:Dummy", "ocf:heartbeat:podman", "ocf:pacemaker:remote"
MOST_GROWTH = 15  # for ten times the resources; quadratic growth would be 100


class Running(NamedTuple):
    id: str
    agent: str
    node: str


class Top(NamedTuple):
    id: str
    tag: str
    xml: str
    instances: list[list[Running]]


def _primitive(name: str) -> str:
    return (
        f'<primitive id="{name}" class="ocf" provider="pacemaker" type="Dummy"><operations>'
        f'<op id="{name}-start" name="start" interval="0" timeout="60s"/>'
        f'<op id="{name}-stop" name="stop" interval="0" timeout="60s"/></operations></primitive>'
    )


def resources(count: int, nodes: Sequence[str] = NODES) -> Iterator[Top]:
    """Of every ten: a bundle of three replicas, a clone on all nodes, a group of three, seven primitives."""
    for number in range(count):
        name, node = f"r{number}", nodes[number % len(nodes)]
        inner = f"{name}-service"
        if number % 10 == 0:
            engine = '<podman image="localhost/ha:v1" replicas="3"/><network control-port="3121"/>'
            hosts = enumerate(nodes[(number + step) % len(nodes)] for step in range(3))
            replicas = [
                [
                    Running(inner, DUMMY, f"{name}-{n}"),
                    Running(f"{name}-podman-{n}", PODMAN, host),
                    Running(f"{name}-{n}", REMOTE, host),
                ]
                for n, host in hosts
            ]
            yield Top(name, "bundle", f'<bundle id="{name}">{engine}{_primitive(inner)}</bundle>', replicas)
        elif number % 10 == 1:
            instances = [[Running(inner, DUMMY, each)] for each in nodes]
            yield Top(name, "clone", f'<clone id="{name}">{_primitive(inner)}</clone>', instances)
        elif number % 10 == 2:
            members = [Running(f"{inner}-{n}", DUMMY, node) for n in range(3)]
            xml = "".join(_primitive(member.id) for member in members)
            yield Top(name, "group", f'<group id="{name}">{xml}</group>', [members])
        else:
            yield Top(name, "primitive", _primitive(name), [[Running(name, DUMMY, node)]])


def _constraints(tops: list[Top]) -> Iterator[str]:
    """All the clones form one chain, which is the worst case for whatever follows constraints."""
    clones = [top.id for top in tops if top.tag == "clone"]
    for first, then in zip(clones, clones[1:]):
        yield f'<rsc_colocation id="{then}-with" rsc="{then}" with-rsc="{first}" score="INFINITY"/>'
        yield f'<rsc_order id="{then}-after" first="{first}" then="{then}"/>'
    for top in tops:
        if top.tag == "primitive":
            node = top.instances[0][0].node
            yield f'<rsc_location id="{top.id}-at" rsc="{top.id}" node="{node}" score="100"/>'


def _history(name: str, agent: str, node: str, *, running: bool) -> str:
    standard, provider, kind = agent.split(":")
    operation, code = ("start", 0) if running else ("monitor", 7)
    key = f"1:1:{code}:00000000-0000-0000-0000-000000000000"
    return (
        f'<lrm_resource id="{name}" class="{standard}" provider="{provider}" type="{kind}">'
        f'<lrm_rsc_op id="{name}_last_0" operation_key="{name}_{operation}_0" operation="{operation}" '
        f'crm-debug-origin="do_update_resource" crm_feature_set="3.6.1" transition-key="{key}" '
        f'transition-magic="0:{code};{key}" exit-reason="" on_node="{node}" call-id="1" rc-code="{code}" '
        'op-status="0" interval="0" last-rc-change="1700000000" exec-time="10" queue-time="0" '
        'op-digest="f2317cad3d54cec5d7d7aa7d0bf35cf8"/></lrm_resource>\n'
    )


def cib(tops: list[Top], nodes: Sequence[str] = NODES) -> Iterator[str]:
    """As in a real one, each node has the result of a probe for everything that does not run on it."""
    running = {each for top in tops for instance in top.instances for each in instance}
    guests = {each.node: each for each in sorted(running) if each.node not in nodes}
    probed = sorted({(each.id, each.agent) for each in running if each.node in nodes})
    yield (
        '<cib crm_feature_set="3.6.1" validate-with="pacemaker-3.5" admin_epoch="0" epoch="1" '
        'num_updates="0" have-quorum="1" dc-uuid="node-0"><configuration><crm_config>'
        '<cluster_property_set id="options"><nvpair id="fencing" name="stonith-enabled" value="false"/>'
        "</cluster_property_set></crm_config><nodes>"
    )
    yield from (f'<node id="{node}" uname="{node}"/>' for node in nodes)
    yield f"</nodes><resources>{''.join(top.xml for top in tops)}</resources>"
    yield f"<constraints>{''.join(_constraints(tops))}</constraints></configuration><status>"
    for node in (*nodes, *guests):
        state = 'remote_node="true"' if node in guests else 'crmd="online" join="member" expected="member"'
        yield f'<node_state id="{node}" uname="{node}" in_ccm="true" {state}><lrm id="{node}"><lrm_resources>'
        for name, agent in [guests[node][:2]] if node in guests else probed:
            yield _history(name, agent, node, running=(name, agent, node) in running)
        yield "</lrm_resources></lrm></node_state>"
    yield "</status></cib>"


def crm_mon(tops: list[Top]) -> Iterator[str]:
    """Generated too, because the real one needs far longer than we do for this many resources."""
    yield '<pacemaker-result><summary><current_dc present="true" name="node-0" with_quorum="true"/></summary>'
    yield "<nodes>" + "".join(f'<node name="{node}" online="true" type="member"/>' for node in NODES)
    for _, container, guest in (replica for top in tops if top.tag == "bundle" for replica in top.instances):
        yield f'<node name="{guest.id}" online="true" type="remote" id_as_resource="{container.id}"/>'
    yield "</nodes><resources>"
    for top in tops:
        instances = (
            "".join(
                f'<resource id="{each.id}" resource_agent="{each.agent}" role="Started" active="true" '
                f'managed="true" failed="false"><node name="{each.node}"/></resource>\n'
                for each in instance
            )
            for instance in top.instances
        )
        xml = "".join(f"<replica>{each}</replica>" if top.tag == "bundle" else each for each in instances)
        yield xml if top.tag == "primitive" else f'<{top.tag} id="{top.id}">{xml}</{top.tag}>'
    yield "</resources></pacemaker-result>"


def write(folder: Path, count: int) -> tuple[Path, Path]:
    """A CIB and crm_mon's XML for a healthy cluster with this many top-level resources."""
    tops = list(resources(count))
    paths = folder / f"{count}.cib.xml", folder / f"{count}.mon.xml"
    for path, pieces in zip(paths, (cib(tops), crm_mon(tops))):
        with path.open("w") as file:
            file.writelines(pieces)
    return paths


def measure(arguments: list[str | Path], folder: Path) -> tuple[float, float]:
    """CPU seconds and peak MB of one run of the command."""
    env = {**os.environ, "PATH": str(folder)}
    command = [sys.executable, "-m", "pcmk_restart", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=CHECKOUT, env=env) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise LabError(f"pcmk-restart exited with {process.returncode}; can {sys.executable} import it?")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(prog="lab/scale", description=__doc__)
    parser.add_argument("--resources", type=int, default=500, help="the smaller size (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="the least of this many counts (default: 3)")
    options = parser.parse_args()
    if options.resources < 10 or options.runs < 1:
        parser.error("it takes at least 10 resources and one run")
    figures: dict[str, list[tuple[float, float]]] = {}
    print("| Command | Resources | Input, MB | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Keeps Pacemaker's own tools, if this machine has them, out of the figures.
        (folder / "cibadmin").symlink_to("/bin/false")
        for count in (options.resources, options.resources * 10):
            paths = write(folder, count)
            both: list[str | Path] = ["--cib", paths[0], "--crm-mon", paths[1]]
            for title, arguments in {
                "`status`, crm_mon's XML alone": [*both[2:], "status"],
                "`status`, both files": [*both, "status"],
                "Plan for a bundle": [*both, "restart", "r0"],
            }.items():
                try:
                    seconds, peak = min(measure(arguments, folder) for _ in range(options.runs))
                except LabError as error:
                    print(f"lab: {error}", file=sys.stderr)
                    return 1
                size = sum(path.stat().st_size for path in paths if path in arguments) / (1 << 20)
                print(f"| {title} | {count:,} | {size:.1f} | {seconds:.2f} | {peak:.0f} |", flush=True)
                figures.setdefault(title, []).append((seconds, peak))
    growth = max(large / small for sizes in figures.values() for small, large in zip(*sizes))
    print(f"\nTen times the resources cost at most {growth:.1f} times as much.")
    return int(growth > MOST_GROWTH)
