"""Divides the edits in a file into the definitions that must be rolled, and the rest."""

from __future__ import annotations

import copy
from dataclasses import dataclass

from ...formats import Element, configuration, definition, merging, values
from ...model import edits
from ...model.snapshot import Snapshot
from ...model.verdicts import End, refused
from ...reasons import Reason
from .. import leftovers

_NOT_BY_A_FILE = {
    "crm_config/*/nvpair[@name='cluster-name']": "Is it the file of another cluster?",
    "nodes/node/*/nvpair[@name='standby']": "Use drain or undrain, or save the CIB anew.",
}


@dataclass(frozen=True)
class Edited:
    """All three are configurations as the operator means them."""

    present: Element  # the cluster's
    wanted: Element  # that, with the file's edits
    rolled: tuple[str, ...]  # the running resources whose definition changes, or whose roll is unfinished

    def definition_of(self, name: str) -> Element:
        return definition.of(_resources(self.wanted)[name])

    @property
    def before_rest(self) -> Element:
        """The configuration once the definitions have been rolled."""
        result, resources = self.present, _resources(self.present)
        for name in self.rolled:
            result = edits.with_replaced(
                result, definition.grafted(self.definition_of(name), resources[name])
            )
        return result


def of(snapshot: Snapshot, live: Element, file: Element, base: Element | None) -> Edited | End:
    """Without `base`, the edits are all that differs between the cluster and the file."""
    present, file = configuration.of_operator(live), configuration.of_operator(file)
    base = present if base is None else configuration.of_operator(base)
    try:
        wanted = merging.merged(base, _with_nodes_of(base, file), present)
    except merging.Conflict as conflict:
        return in_conflict(conflict)
    for xpath, advice in _NOT_BY_A_FILE.items():
        if _values(present, xpath) != _values(wanted, xpath):
            name = xpath.split("'")[1]
            return refused(
                Reason.CANNOT_ABSORB, f"The file would change {name}, which push does not do.", advice
            )
    old, new, original, edited = map(_resources, (present, wanted, base, file))

    def is_rolled(name: str) -> bool:
        resource = snapshot.resources.get(name)
        if resource is None or not resource.hosts or _shape(old[name]) != _shape(new[name]):
            return False
        if _differ(old[name], new[name]):
            return True
        is_meant = base is present or (
            name in original.keys() & edited.keys() and _differ(original[name], edited[name])
        )
        return is_meant and (
            any(r.outdated for r in resource.replicas)
            or bool(snapshot.definition_change(name).untried)
            or leftovers.has_only_needless_overrides(snapshot, name)
        )

    return Edited(present, wanted, tuple(name for name in new if name in old and is_rolled(name)))


def in_conflict(conflict: merging.Conflict) -> End:
    message = f"The file changes {conflict}, which has also been changed in the cluster."
    return refused(Reason.CONFLICT, message, "Save the CIB anew, and make the edit on that.")


def _resources(config: Element) -> dict[str, Element]:
    return {
        each.attrib["id"]: each
        for each in config.xpath("resources/*[@id]")
        if each.tag in definition.RESOURCES
    }


def _differ(one: Element, other: Element) -> bool:
    return definition.differ(definition.of(one), definition.of(other))


def _shape(resource: Element) -> list[tuple[object, str | None]]:
    """Only a resource that keeps its members can have its old definition beside the new."""
    return [(part.tag, part.get("id")) for part in resource.iter(*definition.RESOURCES)]


def _values(config: Element, xpath: str) -> list[tuple[str, str]]:
    pairs = (pair for pair in config.xpath(xpath) if values.boolean(pair.get("value")) is not False)
    return sorted((str(pair.xpath("string(../../@uname)")), pair.get("value", "")) for pair in pairs)


def _with_nodes_of(base: Element, file: Element) -> Element:
    """Give the file the nodes that it lacks, and return it. Those come and go with Corosync."""
    for section in file.iterchildren("nodes"):
        known = {node.get("id") for node in section}
        section.extend(
            copy.deepcopy(node) for node in base.iterfind("nodes/node") if node.get("id") not in known
        )
    return file
