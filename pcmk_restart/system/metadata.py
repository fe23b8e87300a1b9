"""The parameters that a resource agent says it has."""

from __future__ import annotations

import contextlib
import functools
from typing import NamedTuple

from lxml import etree

from ..formats import Element
from ..model.snapshot import Resource, Snapshot
from . import containers
from .tools import PATIENCE, Tools

_IS_PRIVATE = "@private='1' or content/@type='password'"


class Parameters(NamedTuple):
    names: list[str]
    private: list[str]  # those that hold a secret
    defaults: dict[str, str]


@functools.lru_cache(maxsize=32)
def parameters(tools: Tools, agent: str, container: str | None) -> Parameters | None:
    """Return what the agent says, or None if it cannot be asked.

    A bundle's agent is the one in its container, and the host may lack it.
    """
    argv = ["crm_resource", f"--show-metadata={agent}"]
    for place in dict.fromkeys((container, None)):
        with contextlib.suppress(containers.NoAnswer, etree.XMLSyntaxError):
            code, output = containers.execute(tools.machine, place, argv, PATIENCE)
            root = etree.fromstring(output.strip().encode(), etree.XMLParser(resolve_entities=False))
            if code == 0:
                return _parse(root)
    return None


def on_node(tools: Tools, resource: Resource, agent: str, node: str | None) -> Parameters | None:
    """Return what one of the resource's agents says, asked beside this node's replica."""
    container = next((replica.container for replica in resource.on([node or ""])), None)
    return parameters(tools, agent, container)


def private_names(tools: Tools, snapshot: Snapshot, name: str, node: str | None) -> set[str]:
    """Return the names of the parameters that the resource's agents call secret."""
    resource, private = snapshot.resources[name], set()
    for primitive, agent in {
        (part.name, part.agent) for part in resource.parts if part.name in resource.members
    }:
        if described := on_node(tools, resource, agent, node):
            private.update(described.private)
        else:  # the nodes that run it have asked the agent, and put the answer into its history
            lists = snapshot.known_cib.root.xpath(
                "status//lrm_resource[@id=$id]/*/@op-secure-params", id=primitive
            )
            private.update(" ".join(lists).split())
    return private


def _parse(root: Element) -> Parameters:
    by_name = {parameter.get("name", ""): parameter for parameter in root.iterfind("parameters/parameter")}
    return Parameters(
        names=list(by_name),
        private=[name for name, parameter in by_name.items() if parameter.xpath(_IS_PRIVATE)],
        defaults={
            name: content.get("default", "")
            for name, parameter in by_name.items()
            for content in parameter.iterfind("content[@default]")
        },
    )
