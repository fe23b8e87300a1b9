"""The fragments that we merge into the CIB's configuration, and the XPaths that take them out again."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lxml import etree

from ..cib import Cib
from ..formats import ids
from . import records, verdicts
from .request import Request
from .snapshot import Resource
from .verdicts import Step

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

LIFE = 45.0  # seconds until a dated edit expires, unless its run renews it


def for_step(
    cib: Cib, resource: Resource, request: Request, step: Step, nonce: str, now: float
) -> list[Element]:
    running = list({replica.host: replica for replica in step.replicas if replica.host}.items())
    if step.mechanism == verdicts.TOKEN:
        return [_token(cib, resource.id, host, nonce) for host, _ in running]
    if step.mechanism == verdicts.BAN:
        return [_ban(ids.of(ids.DOWN, resource.id), resource.id, [host for host, _ in running], now)]
    if step.mechanism == verdicts.SWITCHOVER:
        # Which of the two names counts in a bundle depends on Pacemaker's version.
        nodes = [name for replica in step.replicas for name in (replica.host, replica.guest) if name]
        role = "Promoted" if cib.schema >= (3, 7) else "Master"
        return [_ban(ids.of(ids.DEMOTE, resource.id), resource.id, nodes, now, role)]
    if step.mechanism == verdicts.STOP:
        # On each primitive, since its own target-role would win over one on its group or clone.
        first = resource.members.index(request.member) if request.member else 0
        targets = [resource.id] if resource.is_bundle else resource.members[first:]
        return [_stop(cib, resource.id, target, now) for target in targets]
    return []


def hold(cib: Cib, owner: str, held: Iterable[str]) -> list[Element]:
    """Undated: if it lapsed before the new definition was absorbed, every replica would restart at once."""
    every = (each for name in held for each in cib.resources[name].walk())
    # A child follows its parent, unless it has a setting of its own.
    targets = [e.id for e in every if e.id in cib.resources or e.meta.get("is-managed", ("", ""))[1] == e.id]
    return [
        _meta(cib, target, ids.of(ids.HOLD, owner, target), "is-managed", ids.OUR_FALSE) for target in targets
    ]


def renewals(cib: Cib, owner: str, now: float) -> list[Element]:
    """A later end for the owner's dated edits."""
    dated = tuple(ids.of(kind, owner) for kind in (ids.DOWN, ids.DEMOTE))
    ends = (
        e for e in cib.root.iterfind("configuration//date_expression") if e.get("id", "").startswith(dated)
    )
    renewed = [_path_to(each) for each in ends]
    for each in renewed:
        each.set("end", _instant(now + LIFE))
    return [each.getroottree().getroot() for each in renewed]


def record(name: str, value: records.Record | str) -> Element:
    root = etree.Element("configuration")
    holder = _child(_child(root, "crm_config"), "cluster_property_set", name)
    text = value if isinstance(value, str) else records.dump(value)
    _child(holder, "nvpair", f"{name}-value", name=name, value=text)
    return root


def lease(run: records.Run) -> Element:
    root = etree.Element("configuration")
    agent = {"class": "ocf", "provider": "pacemaker", "type": "Dummy"}  # the schema wants one
    name = records.run_id(run.resource)
    _child(_child(root, "resources"), "template", name, **agent, description=records.dump(run))
    return root


def inside(parent: Element, child: Element) -> Element:
    holder = _path_to(parent)
    holder.append(copy.deepcopy(child))
    return holder.getroottree().getroot()


def temporary(owner: str, *kinds: str) -> list[str]:
    """XPaths, below <configuration>, of the owner's edits. A setting of the operator's in our set stays."""
    named = " or ".join(f"starts-with(@id,'{ids.of(kind, owner)}')" for kind in kinds)
    ours = f"@value='{ids.OUR_STOPPED}' or @value='{ids.OUR_FALSE}'"
    sets = f"resources//meta_attributes[{named}]"
    return [
        f"constraints/rsc_location[{named}]",
        f"{sets}[not(nvpair[not({ours})])]",
        f"{sets}[nvpair[not({ours})]]/*[self::rule or {ours}]",
    ]


def of_run(resource: str) -> list[str]:
    """XPaths, below <configuration>, of a run's records."""
    return [f"{records.RUNS}[@id='{records.run_id(resource)}']", *stored(records.cancel_id(resource))]


def stored(*names: str) -> list[str]:
    """XPaths, below <configuration>, of these cluster properties."""
    return [f"crm_config/cluster_property_set[@id='{name}']" for name in names]


def combined(fragments: Iterable[Element], into: Element | None = None) -> Element:
    """Merge as `cibadmin --modify` does: elements match by tag and id, and new ones are added."""
    result = etree.Element("configuration") if into is None else into
    for fragment in fragments:
        result.attrib.update(dict(fragment.items()))
        for child in fragment:
            twin = next(
                (e for e in result.iterchildren(str(child.tag)) if e.get("id") == child.get("id")), None
            )
            if twin is None:
                result.append(copy.deepcopy(child))
            else:
                combined([child], twin)
    return result


def remove(configuration: Element, xpaths: Iterable[str]) -> None:
    """On a copy, what `cibadmin --delete-all` does to the real thing."""
    for xpath in xpaths:
        for element in configuration.xpath(xpath):
            element.getparent().remove(element)


def _token(cib: Cib, bundle: str, host: str, nonce: str) -> Element:
    """It stays for good, since removing it would change the container's parameters once more."""
    name = ids.of("token", bundle, host)
    holder = _child(_path_to(cib.element(bundle)), "instance_attributes", name)
    _on_node(_child(holder, "rule", f"{name}-rule", score="INFINITY"), f"{name}-node", host)
    _child(holder, "nvpair", f"{name}-value", name="pcmk_restart_token", value=nonce)
    return holder.getroottree().getroot()


def _ban(name: str, resource: str, nodes: list[str], now: float, role: str | None = None) -> Element:
    root = etree.Element("configuration")
    location = _child(_child(root, "constraints"), "rsc_location", name, rsc=resource)
    rule = _dated_rule(location, name, "-INFINITY", now)
    if role:
        rule.set("role", role)
    either = _child(rule, "rule", f"{name}-nodes", score="0")
    either.set("boolean-op", "or")
    for number, node in enumerate(nodes):
        _on_node(either, f"{name}-node-{number}", node)
    return root


def _stop(cib: Cib, owner: str, target: str, now: float) -> Element:
    return _meta(cib, target, ids.of(ids.DOWN, owner, target), "target-role", ids.OUR_STOPPED, now)


def _meta(cib: Cib, target: str, name: str, key: str, value: str, dated: float | None = None) -> Element:
    """The score makes it win over the operator's own setting without touching that."""
    element = next(
        e for e in cib.root.iter("primitive", "group", "clone", "master", "bundle") if e.get("id") == target
    )
    holder = _child(_path_to(element), "meta_attributes", name, score="INFINITY")
    if dated is not None:
        _dated_rule(holder, name, "INFINITY", dated)
    _child(holder, "nvpair", f"{name}-value", name=key, value=value)
    return holder.getroottree().getroot()


def _dated_rule(parent: Element, name: str, score: str, now: float) -> Element:
    rule = _child(parent, "rule", f"{name}-rule", score=score)
    _child(rule, "date_expression", f"{name}-end", operation="lt", end=_instant(now + LIFE))
    return rule


def _on_node(rule: Element, name: str, node: str) -> None:
    _child(rule, "expression", name, attribute="#uname", operation="eq", value=node)


def _path_to(element: Element) -> Element:
    """A bare copy of the element and of its ancestors up to <configuration>."""
    parent = element.getparent()
    if element.tag == "configuration" or parent is None:
        return etree.Element("configuration")
    return _child(_path_to(parent), str(element.tag), element.get("id"))


def _child(parent: Element, tag: str, id: str | None = None, /, **attributes: str) -> Element:
    return etree.SubElement(parent, tag, {"id": id, **attributes} if id else attributes)


def _instant(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(seconds))
