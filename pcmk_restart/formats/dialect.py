"""A saved CIB, restated so that Pacemaker's tools of another version read it as its own cluster did.

Only spellings and labels change. The tools still validate the result, so what they do not know is refused.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from . import values

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_OLDEST_SCHEMA = (1, 3)  # Pacemaker 3 upgrades from no older one but 1.0 and 1.2, and those it extends
_NEW_ROLES_SCHEMA = (3, 7)
_OLD_ROLES = {values.PROMOTED: "Master", values.UNPROMOTED: "Slave"}
_ROLE_ATTRIBUTES = ("role", "rsc-role", "with-rsc-role")
_OLD_PROPERTIES = {"fencing-enabled": "stonith-enabled"}
_MEMBERSHIP = {"in_ccm": ("false", "true"), "crmd": ("offline", "online")}


def restated(root: Element, native: Element) -> Element:
    """`native` is an empty CIB as the tools write it. `root` is left as it is."""
    theirs, ours = values.version(root.get("validate-with")), values.version(native.get("validate-with"))
    newer = values.version(root.get("crm_feature_set")) > values.version(native.get("crm_feature_set"))
    label = root.get("validate-with", "none")
    unknown = label != "none" and not _OLDEST_SCHEMA <= theirs <= ours and theirs not in ((1, 0), (1, 2))
    if not newer and not unknown:
        return root
    root = copy.deepcopy(root)
    root.set(
        "crm_feature_set", native.get("crm_feature_set", "") if newer else root.get("crm_feature_set", "")
    )
    if unknown:
        is_old = () < theirs < _OLDEST_SCHEMA
        root.set("validate-with", "pacemaker-1.3" if is_old else native.get("validate-with", ""))
    # From 2.1.7 these are times. Older tools do not refuse them: they take every node for lost.
    for state in root.iterfind("status/node_state"):
        for name, words in _MEMBERSHIP.items():
            if state.get(name, "").isdecimal():
                state.set(name, words[values.integer(state.get(name)) > 0])
    for pair in root.iterfind("configuration/crm_config/*/nvpair") if newer else ():
        if pair.get("name") in _OLD_PROPERTIES:
            pair.set("name", _OLD_PROPERTIES[pair.get("name", "")])
    for each in root.iterfind("configuration//*") if ours < _NEW_ROLES_SCHEMA else ():
        for name in ("value",) if each.get("name") == "target-role" else _ROLE_ATTRIBUTES:
            if old := _OLD_ROLES.get(values.role(each.get(name)) or ""):
                each.set(name, old)
    return root
