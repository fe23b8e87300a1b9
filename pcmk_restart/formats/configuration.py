"""A CIB's configuration as the operator means it: without our records, and without what agents keep in it."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterator

from lxml import etree

from . import Element, definition, ids, legacy, secrets

# The cluster properties and permanent node attributes that Pacemaker, or an agent, sets while it runs.
_KEPT_BY_THE_CLUSTER = re.compile(
    r"dc-version|cluster-infrastructure|have-watchdog|last-lrm-refresh|\S*_REPL_INFO|(standalone|learner)_node|"
    r"master-\S+|\S+-(data-status|status|gtid)|hana_\S+|lpa_\S+|rmq-node-attr-\S+|#health\S*|runs_ers_\w+|"
    r"azName|azure-events\S*|force_new_cluster"
)
_BY_AN_AGENT = "drbd-fence-by-"  # begins the id of a constraint
_SETS = ("cluster_property_set", "instance_attributes", "meta_attributes")
_NEEDED = ("crm_config", "nodes", "resources", "constraints")


def of_operator(configuration: Element) -> Element:
    """Return a copy with only what the operator has configured, and each definition as it is to end up."""
    result = copy.deepcopy(configuration)
    for section in list(result.iterchildren(etree.Element)):
        own = (item for item in section if not _is_not_the_operators(item))
        section[:] = [kept for kept in map(operators_part, own) if not _is_empty_set(kept)]
        if not section.xpath("*") and section.tag not in _NEEDED:
            result.remove(section)
    return result


def operators_part(item: Element) -> Element:
    """Return the same for one resource, constraint or other element."""
    has_overrides = item.tag in definition.RESOURCES and definition.has_override_sets(item)
    result = definition.grafted(definition.of(item), item) if has_overrides else copy.deepcopy(item)
    is_shared = item.tag in ("cluster_property_set", "node")
    for element in list(result.iterdescendants(etree.Element)):
        if _is_not_the_operators(element) or (
            is_shared and _KEPT_BY_THE_CLUSTER.fullmatch(element.get("name", ""))
        ):
            _remove(element)
    for element in filter(_is_empty_set, list(result.iterdescendants(*_SETS))):
        _remove(element)
    return result


def items(configuration: Element) -> Iterator[Element]:
    """Yield the resources, constraints, sets of properties and so on: all that is directly in a section."""
    return (
        item
        for section in configuration.iterchildren(etree.Element)
        for item in section.iterchildren(etree.Element)
    )


def canonical(element: Element) -> object:
    """Return a value that is equal for two elements if all that Pacemaker reads in them is."""

    def rank(child: Element) -> tuple[str, str]:
        """Order counts among resources, and among others of one kind but for pairs."""
        return "" if child.tag in definition.RESOURCES else str(child.tag), child.get("name", "") * (
            child.tag == "nvpair"
        )

    children = sorted(element.iterchildren(etree.Element), key=rank)
    return element.tag, sorted(element.items()), [canonical(child) for child in children]


def diff(old: Element, new: Element, private: Collection[str]) -> list[str]:
    """Return the difference as lines that show no secret. `private` has the agents' secret names."""
    before, after = dict(_fields(old, private)), dict(_fields(new, private))
    return [
        f"{sign} {label}{side[label][1]}"
        for label in {**before, **after}
        if before.get(label) != after.get(label)
        for sign, side in (("-", before), ("+", after))
        if label in side
    ]


def _fields(configuration: Element, private: Collection[str]) -> Iterator[tuple[str, tuple[object, str]]]:
    """Yield a label for each element that says something, with its values and how they are shown."""
    for element in (inner for item in items(configuration) for inner in item.iter(etree.Element)):
        values = {name: value for name, value in sorted(element.items()) if name != "id"}
        if element.tag == "nvpair":
            name, value = values.get("name") or values.get("id-ref", ""), values.get("value", "")
            is_parameter = bool(element.xpath("parent::instance_attributes | parent::cluster_property_set"))
            is_secret = is_parameter and secrets.is_secret_parameter(name, value, private)
            yield f"{_owner(element)} {name}", (value, f": {secrets.MASK if is_secret else value}")
        elif values or element.tag in definition.RESOURCES:
            hidden = ("value",) if element.tag == "recipient" else secrets.COMMAND_LINES
            shown = "".join(
                f" {name}={secrets.MASK if name in hidden else value}" for name, value in values.items()
            )
            members = element.xpath("self::group/primitive/@id")
            label = (
                f"{element.tag!s} {element.get('id')}"
                if element.get("id")
                else f"{_owner(element)} {element.tag!s}"
            )
            yield label, ((values, members), shown + "".join(f" {member}" for member in members))
        elif element.tag in ("resource_ref", "obj_ref"):
            position = int(element.xpath("count(preceding-sibling::*)")) + 1
            yield f"{_owner(element)} member {position}", (element.get("id"), f": {element.get('id')}")


def _owner(element: Element) -> str:
    """Return what the element is a setting of. A set under a rule is named itself."""
    holder = next(
        each for each in element.iterancestors() if each.tag not in _SETS or each.find("rule") is not None
    )
    kind = " meta" if element.xpath("parent::meta_attributes") else ""
    return f"{holder.get('uname') or holder.get('id') or holder.tag!s}{kind}"


def _is_not_the_operators(element: Element) -> bool:
    own = element.get("id") or element.get("id-ref") or ""
    return ids.is_ours(own) or own.startswith(_BY_AN_AGENT) or legacy.is_token(element)


def _is_empty_set(element: Element) -> bool:
    return element.tag in _SETS and not element.xpath("* | @id-ref")


def _remove(element: Element) -> None:
    if (parent := element.getparent()) is not None:
        parent.remove(element)
