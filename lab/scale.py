"""Measure how CPU time and memory grow with the size of a cluster, on generated files."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lab import tools
from lab.host import CHECKOUT, LabError

NODES = [f"node-{number}" for number in range(32)]
DUMMY = "ocf:pacemaker:Dummy"
PODMAN = "ocf:heartbeat:podman"
REMOTE = "ocf:pacemaker:remote"
MOST_GROWTH = 15  # For ten times the resources. Quadratic growth would be 100.
MOST_MEMORY = 1.5  # For the plan of all resources, beside that of one.
MOST_WITHOUT_STICKINESS = 2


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


def virtual_machines(count: int, nodes: Sequence[str]) -> Iterator[Top]:
    """Yield primitives that no constraint places, spread evenly over the nodes."""
    for number in range(count):
        name = f"vm{number}"
        yield Top(name, "vm", _primitive(name), [[Running(name, DUMMY, nodes[number % len(nodes)])]])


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


def cib(
    tops: list[Top], nodes: Sequence[str] = NODES, *, remotes: int = 0, stickiness: int = 0
) -> Iterator[str]:
    """Yield the pieces of a CIB. The connections to its remote nodes are left for `settled` to start.

    As in a real one, each node has the result of a probe for everything that does not run on it.
    """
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
    yield "</nodes><resources>"
    yield from (top.xml for top in tops)
    for number in range(remotes):
        yield f'<primitive id="remote-{number}" class="ocf" provider="pacemaker" type="remote"/>'
    yield f"</resources><constraints>{''.join(_constraints(tops))}</constraints>"
    yield (
        '<rsc_defaults><meta_attributes id="defaults">'
        f'<nvpair id="stickiness" name="resource-stickiness" value="{stickiness}"/>'
        "</meta_attributes></rsc_defaults></configuration><status>"
    )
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


def settled(path: Path) -> Path:
    """Have the crm_simulate on PATH bring a generated CIB to rest, in place, and return its path.

    The history has made-up digests, for which the scheduler restarts the containers. What runs on a remote
    node starts only in the transition after its connection.
    """
    for _ in range(2):
        argv = ["crm_simulate", "--quiet", "--simulate", f"--xml-file={path}", f"--save-output={path}"]
        subprocess.run(argv, stdout=subprocess.DEVNULL, check=True, timeout=3600)
    return path


class Cost(NamedTuple):
    seconds: float  # Of CPU, with the tools that the command runs.
    megabytes: float  # The peak of the largest process.


class Limit(NamedTuple):
    what: str
    ratio: float
    most: float


class Bench:
    """Runs the command on files in a folder, and prints a row of a table for each measurement."""

    def __init__(self, folder: Path, runs: int) -> None:
        self.folder = folder
        self._runs = runs

    def measure(self, title: str, count: int, arguments: Sequence[str | Path], path: str) -> Cost:
        cost = min(self._once(arguments, path) for _ in range(self._runs))
        size = sum(file.stat().st_size for file in arguments if isinstance(file, Path)) / (1 << 20)
        print(f"| {title} | {count:,} | {size:.1f} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)
        return cost

    def _once(self, arguments: Sequence[str | Path], path: str) -> Cost:
        command = [sys.executable, "-m", "pcmk_restart", "--quiet", *arguments]
        env = {**os.environ, "PATH": path}
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(command, stdout=output, stderr=output, cwd=CHECKOUT, env=env) as process:
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            said = output.read().decode(errors="replace")
        # Among all resources, the clones that others must follow are refused. The rest are still planned.
        is_partly_refused = process.returncode == 3 and "--all" in arguments and "planned:" in said
        if process.returncode and not is_partly_refused:
            raise LabError(f"pcmk-restart exited with {process.returncode}:\n{said[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def reading(bench: Bench, options: argparse.Namespace) -> Iterator[Limit]:
    """Measure our own work on very large files, without Pacemaker's tools."""
    (bench.folder / "cibadmin").symlink_to("/bin/false")
    costs: dict[str, list[Cost]] = {}
    for count in (options.resources, options.resources * 10):
        cib_file, crm_mon_file = write(bench.folder, count)
        alone: list[str | Path] = ["--crm-mon", crm_mon_file]
        commands = {
            "`status`, crm_mon's XML alone": [*alone, "status"],
            "`status`, both files": ["--cib", cib_file, *alone, "status"],
            "Plan for a bundle": ["--cib", cib_file, *alone, "restart", "r0"],
        }
        for title, arguments in commands.items():
            costs.setdefault(title, []).append(bench.measure(title, count, arguments, str(bench.folder)))
    for title, (small, large) in costs.items():
        yield Limit(f"{title}: CPU for ten times the resources", large.seconds / small.seconds, MOST_GROWTH)
        yield Limit(f"{title}: memory for the same", large.megabytes / small.megabytes, MOST_GROWTH)


def planning(bench: Bench, options: argparse.Namespace) -> Iterator[Limit]:
    """Measure the plans for one resource, for all and for a drain, with Pacemaker's scheduler."""
    nodes = NODES[: options.nodes]
    one, every, drain = "`restart` of a primitive", "`restart --all`", "`drain`"
    commands = {one: ["restart", "r3"], every: ["restart", "--all"], drain: ["drain", nodes[1]]}
    costs: dict[str, list[Cost]] = {title: [] for title in commands}
    for count in (options.planned // 10, options.planned):
        pieces = cib(list(resources(count, nodes)), nodes, remotes=options.remotes, stickiness=100)
        file = _saved(bench.folder / f"planned-{count}.xml", pieces)
        for title, arguments in commands.items():
            costs[title].append(bench.measure(title, count, ["--cib", file, *arguments], os.environ["PATH"]))
    memory = costs[every][1].megabytes / costs[one][1].megabytes
    yield Limit(f"{every}: memory beside the plan for one resource", memory, MOST_MEMORY)
    for title in (every, drain):
        small, large = costs[title]
        yield Limit(f"{title}: CPU for ten times the resources", large.seconds / small.seconds, MOST_GROWTH)


def stickiness(bench: Bench, options: argparse.Namespace) -> Iterator[Limit]:
    """Measure the plan for forty virtual machines, which Pacemaker rebalances unless they are sticky."""
    nodes = NODES[:4]
    seconds = []
    for value in (100, 0):
        pieces = cib(list(virtual_machines(40, nodes)), nodes, stickiness=value)
        arguments: list[str | Path] = ["--cib", _saved(bench.folder / "vms.xml", pieces), "restart", "--all"]
        title = f"`restart --all`, VMs with stickiness {value}"
        seconds.append(bench.measure(title, 40, arguments, os.environ["PATH"]).seconds)
    yield Limit("Forty VMs: CPU without stickiness", seconds[1] / seconds[0], MOST_WITHOUT_STICKINESS)


def _saved(path: Path, pieces: Iterator[str]) -> Path:
    path.write_text("".join(pieces))
    return settled(path)


PARTS = {"reading": reading, "planning": planning, "stickiness": stickiness}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lab/scale", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="run only this part; repeatable")
    add("--runs", type=int, default=3, help="the least of this many counts (default: %(default)s)")
    add("--resources", type=int, default=500, help="reading: the smaller size (default: %(default)s)")
    add("--planned", type=int, default=200, help="planning: the larger size (default: %(default)s)")
    add("--nodes", type=int, default=4, help="planning: cluster nodes (default: %(default)s)")
    add("--remotes", type=int, default=4, help="planning: remote nodes (default: %(default)s)")
    options = parser.parse_args()
    if options.resources < 10 or options.planned < 100 or options.runs < 1 or options.remotes < 0:
        parser.error("it takes at least 10 --resources, 100 --planned, 1 of --runs and 0 --remotes")
    if not 4 <= options.nodes <= len(NODES):
        parser.error(f"--nodes must be from 4 to {len(NODES)}")
    return options


def main() -> int:
    options = _options()
    chosen = dict.fromkeys(options.only or PARTS)
    try:
        if chosen.keys() - {"reading"}:
            os.environ["PATH"] = f"{tools.directory()}:{os.environ['PATH']}"
        print("| Command | Resources | Input, MB | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), options.runs)
            limits = [limit for name in chosen for limit in PARTS[name](bench, options)]
    except (LabError, subprocess.SubprocessError) as error:
        print(f"lab/scale: {error}", file=sys.stderr)
        return 1
    print("\n| Ratio | Measured | At most | Verdict |\n|---|---|---|---|")
    for what, ratio, most in limits:
        print(f"| {what} | {ratio:.2f} | {most:g} | {'met' if ratio <= most else 'missed'} |")
    return int(any(limit.ratio > limit.most for limit in limits))
