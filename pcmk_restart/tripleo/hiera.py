"""Looks up keys as Hiera 3's command does with the JSON backend, and with no facts."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ..errors import InputError
from ..formats import yamltree
from ..reasons import Reason
from ..system import files

_LIMIT = 64 << 20  # bytes; all_nodes.json grows with the cloud
_FACT = re.compile(r"%\{[^}]*\}")


class Hiera:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._levels = _levels(yamltree.parse(files.read(path, limit=1 << 20), path))
        except InputError as error:
            raise InputError(Reason.BAD_HIERA, error.message) from None

    def lookup(self, key: str) -> str | None:
        """The first level that has the key wins. None if none has it."""
        for path in filter(os.path.exists, self._levels):
            level = _level(path)
            if key in level:
                if level[key] is not None and not isinstance(level[key], str):
                    raise InputError(Reason.BAD_HIERA, f"{path}: {key} must be text. Correct it.")
                return str(level[key] or "") or None
        return None


def _levels(root: yamltree.Node) -> list[str]:
    settings = _mapping(root)
    if ":hierarchy" not in settings:
        raise yamltree.fault(root.where, "there is no `:hierarchy:`; name a Hiera 3 configuration")
    if ":backends" in settings and "json" not in _words(settings[":backends"]):
        raise settings[":backends"].error("must include json, the only backend that is read here")
    backend = _mapping(settings[":json"]) if ":json" in settings else {}
    folders = _words(backend[":datadir"]) if ":datadir" in backend else ["/var/lib/hiera"]
    names = (_FACT.sub("", name) for name in _words(settings[":hierarchy"]))
    return [f"{_FACT.sub('', folder)}/{name}.json" for name in names if name for folder in folders]


def _mapping(node: yamltree.Node) -> dict[str, yamltree.Node]:
    if not isinstance(node.value, dict):
        raise yamltree.fault(node.where, f"expected Hiera's settings, but found {node.kind}; check the file")
    return node.value


def _words(node: yamltree.Node) -> list[str]:
    words = [each.value for each in (node.value if isinstance(node.value, list) else [node])]
    if not all(isinstance(word, str) for word in words):
        raise node.error("must be text, or a list of text")
    return list(map(str, words))


def _level(path: str) -> dict[str, Any]:
    try:
        level = json.loads(files.read(path, limit=_LIMIT).strip() or b"{}")
    except InputError as error:
        raise InputError(Reason.BAD_HIERA, error.message) from None
    except (ValueError, RecursionError) as error:
        raise InputError(Reason.BAD_HIERA, f"{path} is not valid JSON ({error}). Correct it.") from None
    if not isinstance(level, dict):
        raise InputError(Reason.BAD_HIERA, f"{path} must hold a JSON object. Correct it.")
    return level
