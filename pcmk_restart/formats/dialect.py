"""A saved CIB, restated so that Pacemaker's tools of another version read it as its own cluster did.

Only spellings and labels change. The tools still validate the result, so what they do not know is refused.
"""

from __future__ import annotations

import copy

from . import Element, values

_OLDEST_SCHEMA = (1, 3)  # Pacemaker 3 upgrades from no older one but 1.0 and 1.2, and those it extends
_NEW_ROLES_SCHEMA = (3, 7)
_OLD_ROLES = {values.PROMOTED: "Master", values.UNPROMOTED: "Slave"}
_ROLE_ATTRIBUTES = ("role", "rsc-role", "with-rsc-role")
_OLD_PROPERTIES = {"fencing-enabled": "stonith-enabled"}
_MEMBERSHIP = {"in_ccm": ("false", "true"), "crmd": ("offline", "online")}


def restated(root: Element, native: Element) -> Element:
    """Return the CIB as the local tools can read it. `native` is an empty CIB as they write it."""
    is_newer = values.version(root.get("crm_feature_set")) > values.version(native.get("crm_feature_set"))
    substitute = _substitute_schema(root, native)
    if not is_newer and substitute is None:
        return root
    root = copy.deepcopy(root)
    if substitute is not None:
        root.set("validate-with", substitute)
    if is_newer:
        root.set("crm_feature_set", native.get("crm_feature_set", ""))
        _use_old_properties(root)
    _spell_membership_in_words(root)
    if values.version(native.get("validate-with")) < _NEW_ROLES_SCHEMA:
        _use_old_roles(root)
    return root


def _substitute_schema(root: Element, native: Element) -> str | None:
    """Return the schema to validate the CIB with, or None if the local tools have its own."""
    if root.get("validate-with", "none") == "none":
        return None
    schema = values.version(root.get("validate-with"))
    if schema in ((1, 0), (1, 2)) or _OLDEST_SCHEMA <= schema <= values.version(native.get("validate-with")):
        return None
    return "pacemaker-1.3" if schema and schema < _OLDEST_SCHEMA else native.get("validate-with", "")


def _spell_membership_in_words(root: Element) -> None:
    """Replace the times that 2.1.7 and later write. Older tools would take each such node for lost."""
    for state in root.iterfind("status/node_state"):
        for name, (absent, present) in _MEMBERSHIP.items():
            if state.get(name, "").isdecimal():
                state.set(name, present if values.integer(state.get(name)) > 0 else absent)


def _use_old_properties(root: Element) -> None:
    for pair in root.iterfind("configuration/crm_config/*/nvpair"):
        if old := _OLD_PROPERTIES.get(pair.get("name", "")):
            pair.set("name", old)


def _use_old_roles(root: Element) -> None:
    for element in root.iterfind("configuration//*"):
        attributes = ("value",) if element.get("name") == "target-role" else _ROLE_ATTRIBUTES
        for name in attributes:
            if old := _OLD_ROLES.get(values.role(element.get(name)) or ""):
                element.set(name, old)
