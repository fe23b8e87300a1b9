"""The little that the lab reads from crm_mon. It shares no code with the product that it tests."""

from __future__ import annotations

from xml.etree.ElementTree import Element, fromstring

ROLES = {"Master": "Promoted", "Slave": "Unpromoted"}
AT_REST = ("Started", "Promoted", "Unpromoted")


class Status:
    def __init__(self, xml: str) -> None:
        self.root = fromstring(xml)

    @property
    def dc(self) -> str | None:
        """The DC, if there is one and it has quorum."""
        dc = self.root.find("summary/current_dc[@with_quorum='true']")
        return None if dc is None else dc.get("name")

    @property
    def online(self) -> set[str]:
        """Cluster and remote nodes, but not the guests of bundles."""
        nodes = self.root.iterfind("nodes/node[@online='true'][@pending='false'][@unclean='false']")
        return {node.attrib["name"] for node in nodes if "id_as_resource" not in node.attrib}

    def roles(self, resource: str) -> list[tuple[str, str]]:
        """The host and role of each healthy instance of a top-level resource."""
        top = self.root.find(f"resources/*[@id='{resource}']")
        if top is None:
            return []
        if top.tag != "bundle":
            return [(_node(each), _role(each)) for each in top.iter("resource") if _healthy(each)]
        found = []
        for replica in top.iterfind("replica"):
            parts = replica.findall("resource")
            if all(map(_healthy, parts)):
                container = next(
                    part
                    for part in parts
                    if part.get("id", "").startswith((f"{resource}-podman-", f"{resource}-docker-"))
                )
                inner = [part for part in parts if _node(part).startswith(f"{resource}-")]
                found.append((_node(container), _role(inner[0] if inner else container)))
        return found


def _role(resource: Element) -> str:
    role = resource.attrib["role"]
    return ROLES.get(role, role)


def _node(resource: Element) -> str:
    return resource.findall("node")[0].attrib["name"]


def _healthy(resource: Element) -> bool:
    return _role(resource) in AT_REST and resource.get("failed") == "false" and len(resource) > 0
