"""Leaves probes out of a simulation that asks only where things end up.

crm_simulate copies the whole CIB for each action that it plays. Most of a large CIB is the results of probes
that found nothing, and a simulated probe finds nothing either. So it is played without both.
"""

from __future__ import annotations

from ..formats import Element, ids
from ..formats.crm_mon import base_name
from ..model import edits

_SWITCH = ids.of("no-probes")
_FOUND_NOTHING = "lrm_resource[count(*)=1][*[@interval='0' and @operation='monitor' and @rc-code='7']]"
# An instance's promotion score counts only on a node where it has been probed.
_IN_CLONES = "configuration/resources/*[self::clone or self::master or self::bundle]//primitive/@id"


class WithoutProbes:
    def __init__(self, root: Element) -> None:
        """Change this CIB in place."""
        self._left_out: dict[str, list[Element]] = {}
        kept = set(root.xpath(_IN_CLONES))
        for node, history in _histories(root).items():
            found = history.xpath(_FOUND_NOTHING)
            self._left_out[node] = [each for each in found if base_name(each.get("id")) not in kept]
            for each in self._left_out[node]:
                history.remove(each)
        for properties in root.iterfind("configuration/crm_config"):
            switch = edits.child(properties, "cluster_property_set", _SWITCH)
            edits.child(switch, "nvpair", f"{_SWITCH}-off", name="enable-startup-probes", value="false")

    def restore(self, after: Element) -> None:
        """Put what was left out into the CIB that the simulation has left, unless that has later news."""
        for switch in after.xpath("configuration/crm_config/*[@id=$id]", id=_SWITCH):
            switch.getparent().remove(switch)
        for node, history in _histories(after).items():
            present = {each.get("id") for each in history}
            history.extend(each for each in self._left_out.get(node, ()) if each.get("id") not in present)


def _histories(root: Element) -> dict[str, Element]:
    return {
        state.get("id", ""): history
        for state in root.iterfind("status/node_state")
        for history in state.iterfind("lrm/lrm_resources")
    }
