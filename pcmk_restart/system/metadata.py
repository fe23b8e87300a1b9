"""The parameters that a resource agent says it has."""

from __future__ import annotations

import contextlib
import functools

from lxml import etree

from . import containers
from .tools import PATIENCE, Tools


@functools.lru_cache(maxsize=32)
def parameters(tools: Tools, agent: str, container: str | None) -> list[str] | None:
    """A bundle's agent is the one in its container, and the host may lack it. None if it cannot be asked."""
    argv = ["crm_resource", f"--show-metadata={agent}"]
    for place in dict.fromkeys((container, None)):
        with contextlib.suppress(containers.NoAnswer, etree.XMLSyntaxError):
            code, output = containers.execute(tools.machine, place, argv, PATIENCE)
            root = etree.fromstring(output.strip().encode(), etree.XMLParser(resolve_entities=False))
            if not code:
                return [each.get("name", "") for each in root.iterfind("parameters/parameter")]
    return None
