"""`status` agrees with crm_mon, and every resource gets a plan or a reasoned refusal.

The judge here reads crm_mon's XML by itself, and shares no code with the product. Beside our fixtures, it
runs on other people's files where $PCMK_RESTART_CORPUS names a folder with cib/*.xml and crm_mon/*.xml.
"""

import os
import subprocess
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.files import FIXTURES, run, status

CORPUS = os.environ.get("PCMK_RESTART_CORPUS")
TODAY = {"Master": "Promoted", "Slave": "Unpromoted"}
IN_FLIGHT = {"Starting", "Stopping", "Promoting", "Demoting", "Migrating"}
ENGINES = ("podman", "docker", "rkt")


def files(folder, pattern):
    found = [pytest.param(path, id=f"{folder.name}/{path.name}") for path in sorted(folder.glob(pattern))]
    assert found, f"{folder} has no {pattern}"
    return found


def theirs(kind):
    absent = pytest.param(None, marks=pytest.mark.skip(reason="PCMK_RESTART_CORPUS is not set"))
    return files(Path(CORPUS, kind), "*.xml") if CORPUS else [absent]


def role(primitive):
    shown = primitive.get("pending") if primitive.get("pending") in IN_FLIGHT else primitive.get("role")
    return TODAY.get(shown, shown)


def hosts_of(primitive):
    return [node.get("name") for node in primitive.iter("node")]


def host(primitive):
    return next(iter(hosts_of(primitive)), None)


def is_container(primitive):
    return primitive.get("resource_agent").rpartition(":")[2] in ENGINES


def is_service(primitive):
    plumbing = (":remote", ":IPaddr2")
    return not is_container(primitive) and not primitive.get("resource_agent").endswith(plumbing)


def instances(top):
    """For each: every host that it is active on, and its primitives."""
    for instance in top if top.tag in ("clone", "bundle") else [top]:
        primitives = list(instance.iter("resource"))
        placed = [each for each in primitives if top.tag != "bundle" or is_container(each)]
        yield list(dict.fromkeys(name for each in placed for name in hosts_of(each))), primitives


def kind(top):
    if top.tag == "bundle" and any(map(is_service, top.iter("resource"))):
        return "ocf-bundle"
    return "primitive" if top.tag == "resource" else top.tag


def states(top, lost, has_failures):
    """Those that crm_mon's flags allow. Where it takes the constraints to tell, there are two."""
    primitives = list(top.iter("resource"))

    def some(name, value="true"):
        return any(each.get(name) == value for each in primitives)

    leading = [each[0] if top.tag != "bundle" else each[-1] for _, each in instances(top)]
    if any((each.get("target_role") or "").lower() == "stopped" for each in leading):
        return {"disabled"}
    if any(each.get("managed") == "false" and each.get("blocked") != "true" for each in primitives):
        return {"unmanaged"}
    if some("blocked"):
        return {"blocked"} | ({"unmanaged"} if some("managed", "false") and not some("failed") else set())
    if any(each.get("failed") == "true" != each.get("failure_ignored") for each in primitives):
        return {"failed", "blocked"} if has_failures else {"failed"}
    if any(role(each) in IN_FLIGHT for each in primitives):
        return {"changing"}
    hosts, roles = set(map(host, primitives)), set(map(role, primitives))
    gave_up = {"failed"} if has_failures and None in hosts else set()
    if hosts == {None}:
        return {"stopped"} | gave_up
    if (
        hosts & lost
        or any(len(on) > 1 for on, _ in instances(top))
        or {p.get("orphaned") for p in primitives} == {"true"}
        or any(not host(p) for on, each in instances(top) for p in each if on and top.tag != "clone")
    ):
        return {"degraded"} | gave_up
    if None in hosts or "Unpromoted" in roles:
        return {"ready", "degraded"} | gave_up
    return {"ready"}


def room(top, root, guests):
    """For how many instances the scheduler surely has a node. It need not list the others."""
    if top.tag == "clone" or root.find("summary/cluster_options[@symmetric-cluster='false']") is not None:
        return 1
    banned = {ban.get("node") for ban in root.findall("bans/ban") if ban.get("resource") == top.get("id")}
    return len({node.get("name") for node in root.findall("nodes/node")} - guests - banned)


def assert_agreement(resources, xml, *, by_capacity=False):
    root = ElementTree.fromstring(xml)
    nodes = root.findall("nodes/node")
    lost = {n.get("name") for n in nodes if n.get("online") != "true" or n.get("unclean") == "true"}
    guests = {n.get("name") for n in nodes if any(f"-{e}-" in n.get("id_as_resource", "") for e in ENGINES)}
    tops = root.findall("resources/*")
    assert list(resources) == [top.get("id") for top in tops]
    for top in tops:
        name, listed = top.get("id"), list(instances(top))
        shown = resources[name]
        assert shown["kind"] == kind(top), name
        assert shown["state"] in states(top, lost, root.find("failures/failure") is not None), name
        if top.get("multi_state") == "true" or {"Promoted", "Unpromoted"} & set(
            map(role, top.iter("resource"))
        ):
            assert shown["mode"] == "promotable", name
        elif shown["kind"] != "ocf-bundle" or any(
            role(p) == "Started" for p in top.iter("resource") if is_service(p)
        ):
            assert shown["mode"] == ("active-passive" if len(listed) == 1 else "active-active"), name

        running = [replica for replica in shown["replicas"] if replica["node"]]
        assert not guests & {replica["node"] for replica in running}, name
        placed = [(node, primitives, len(on)) for on, primitives in listed for node in on]
        assert len(running) == len(placed), name
        stated = sum(len(on) or 1 for on, _ in listed)
        least = min(stated, 1 if by_capacity else room(top, root, guests))
        assert least <= len(shown["replicas"]) <= stated, name
        assert shown["state"] != "ready" or len(running) == len(shown["replicas"]), name
        assert not any(replica["ready"] for replica in shown["replicas"] if not replica["node"]), name
        for replica, (node, primitives, times) in zip(running, placed):
            assert replica["node"] == node or node in guests, name
            services = [each for each in primitives if shown["kind"] != "ocf-bundle" or is_service(each)]
            busy = IN_FLIGHT.intersection(map(role, primitives))
            assert replica["role"] in (busy or set(map(role, services))), name
            wanted = [each for each in primitives if each.get("target_role") != "Stopped"] or primitives
            well = (
                times == 1
                and node not in lost
                and not busy
                and all(host(p) and p.get("failed") != "true" for p in wanted)
            )
            assert replica["ready"] is well or (replica["role"] == "Unpromoted" and well), name


def crm_mon(cib):
    command = ["crm_mon", "--output-as=xml", "--inactive"]
    env = {**os.environ, "CIB_file": str(cib)}
    return subprocess.run(command, env=env, capture_output=True, check=True, timeout=120).stdout


@pytest.mark.parametrize("path", files(FIXTURES, "*.mon.xml") + theirs("crm_mon"))
def test_status_agrees_with_a_saved_crm_mon(path):
    resources, root = status("--crm-mon", path), ElementTree.parse(path).getroot()
    if root.find("nodes/node/resource") is None:
        assert_agreement(resources, path.read_bytes())
        return
    hosts = {node.get("name") for node in root.findall("nodes/node") if node.get("type") == "member"}
    shown = Counter(r["node"] for each in resources.values() for r in each["replicas"] if r["node"])
    assert set(shown) == hosts
    for node in root.findall("nodes/node[@type='member']"):
        # On a host, a bundle's replica has one container, and each other replica here has one primitive.
        names = (each.get("id") for each in node if is_container(each) or is_service(each))
        addresses = [
            each for each in node if "IPaddr" in each.get("resource_agent") and "-ip-" not in each.get("id")
        ]
        assert shown[node.get("name")] == len({*names, *(each.get("id") for each in addresses)})


@pytest.mark.parametrize("path", files(FIXTURES, "*.mon.xml"))
def test_status_of_both_files_agrees_with_crm_mon(path):
    cib = path.with_name(path.name.replace(".mon.", ".cib."))
    assert_agreement(status("--cib", cib, "--crm-mon", path), path.read_bytes())


@pytest.mark.parametrize("path", theirs("cib"))
def test_status_of_a_cib_agrees_with_crm_mon_run_on_it(tools, path):
    assert_agreement(status("--cib", path), crm_mon(path), by_capacity="<utilization" in path.read_text())


def test_the_judge_notices_a_wrong_status():
    healthy = status("--crm-mon", FIXTURES / "healthy.mon.xml")
    for other in ("bundle-unmanaged", "mid-restart", "node-standby", "promote-blocked"):
        with pytest.raises(AssertionError):
            assert_agreement(healthy, (FIXTURES / f"{other}.mon.xml").read_bytes())


@pytest.mark.parametrize("name", ["active-on-two-nodes", "in-mid-migration"])
def test_the_judge_demands_every_host(tools, name):
    path = FIXTURES / f"{name}.cib.xml"
    resources, xml = status("--cib", path), crm_mon(path)
    assert_agreement(resources, xml)

    for each in resources.values():
        del each["replicas"][1:]

    with pytest.raises(AssertionError):
        assert_agreement(resources, xml)


def assert_plans(*given, at_rest=True):
    names = list(status(*given))
    ran = run(*given, "restart", "--json", *names)
    results = ran.json["results"]
    assert [each["resource"] for each in results] == names
    assert ran.code == (3 if any(each["outcome"] == "refused" for each in results) else 0)
    # What restarts in the wake of an earlier plan, or of Pacemaker's own, needs no step.
    disturbed = set() if at_rest else set(names)
    for each in results:
        is_spared = each["outcome"] == "unchanged" and each["resource"] in disturbed
        assert is_spared or each["outcome"] in ("planned", "refused"), each
        disturbed |= {other["resource"] for step in each["steps"] for other in step["collateral"]}
        assert bool(each["reason"]) == (each["outcome"] == "refused"), each
        assert each["message"]


@pytest.mark.parametrize("path", files(FIXTURES, "*.mon.xml") + theirs("crm_mon"))
def test_every_resource_of_a_saved_crm_mon_gets_a_plan_or_a_refusal(path):
    assert_plans("--crm-mon", path)


@pytest.mark.long
@pytest.mark.parametrize("path", files(FIXTURES, "*.cib.xml") + theirs("cib"))
def test_every_resource_of_a_cib_gets_a_plan_or_a_refusal(tools, path):
    said = subprocess.run(["crm_simulate", "--run", f"--xml-file={path}"], capture_output=True, timeout=120)
    assert_plans("--cib", path, at_rest=b"*" not in said.stdout.partition(b"Transition Summary")[2])
