"""YAML as a tree of values that know their line, and that are typed by whoever reads them.

Scalars keep the text that was written, so `[chmod, 0644, x]` is not run as `chmod 420 x`. Nothing is
constructed from tags. Messages quote keys but no values, since a command may hold a password.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import yaml

from ..errors import InputError
from ..reasons import Reason
from . import values

MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded; a long text counts once more for each 100 characters
MAX_SECONDS = 30 * 86400

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAGS = (None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")))
_KINDS = {"null": "empty", "bool": "a boolean", "int": "a number", "float": "a number"}
_PASTED = {
    "\t": "a tab; use spaces",
    "\xa0": "a no-break space; use plain spaces",
    "```": "a Markdown fence; remove it",
}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def fault(where: str, message: str) -> InputError:
    return InputError(Reason.BAD_MANIFEST, f"{where}: {message}")


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node]
    kind: str  # in a message's words: "text", "a number", "a boolean", "empty", "a list" or "a mapping"
    where: str  # FILE:LINE
    name: str = "the manifest"  # what a message calls it

    def error(self, message: str) -> InputError:
        return fault(self.where, f"{self.name} {message}")

    def expected(self, wanted: str) -> InputError:
        return self.error(f"must be {wanted}, but is {self.kind}")

    def fields(self, known: Collection[str], *, required: Collection[str] = ()) -> dict[str, Node]:
        """Return the entries of a mapping that has only known keys, and a value for each."""
        if not isinstance(self.value, dict):
            raise self.expected(f"a mapping with keys such as `{next(iter(known))}`")
        for key, node in self.value.items():
            if key not in known:
                import difflib

                close = difflib.get_close_matches(key[:60].lower(), known, n=1)
                advice = f"did you mean `{close[0]}`?" if close else f"the keys here are {', '.join(known)}"
                raise fault(node.where, f"unknown key {node.name}; {advice}")
            if node.kind == "empty":
                raise node.error("has no value; give it one")
        for key in required:
            if key not in self.value:
                raise self.error(f"has no `{key}`; add it")
        return self.value

    def items(self) -> list[Node]:
        """Return the entries of a list. A single value stands for a list of one."""
        if not isinstance(self.value, list):
            return [self]
        return [item._replace(name=f"an entry of {self.name}") for item in self.value]

    def text(self, *, may_be_blank: bool = False) -> str:
        """Return the value as one line that XML, a file name and a terminal can all hold."""
        if self.kind != "text":
            raise self.expected("text, in quotes if need be" if isinstance(self.value, str) else "text")
        text = str(self.value).rstrip("\n")  # a block scalar ends in one
        if found := _UNPRINTABLE.search(text):
            raise self.error(f"holds a line break or control character (U+{ord(found[0]):04X}); remove it")
        if not (text.strip() or may_be_blank):
            raise self.error("is blank; give it a value")
        return text

    def choice(self, choices: Collection[str]) -> str:
        word = self._word().lower().replace("_", "-")
        if word not in choices:
            raise self.error(f"must be {' or '.join(choices)}")
        return word

    def boolean(self) -> bool:
        if (answer := values.boolean(self._word())) is None:
            raise self.error("must be true or false")
        return answer

    def integer(self, least: int, most: int = 1_000_000) -> int:
        if not re.fullmatch("[0-9]{1,9}", self._word()) or not least <= int(self._word()) <= most:
            raise self.error(f"must be a whole number from {least} to {most}")
        return int(self._word())

    def seconds(self, *, may_be_zero: bool = False) -> float:
        seconds = values.duration(self._word())
        if seconds is None or seconds > MAX_SECONDS:
            raise self.error(f"must be a duration such as 600, 90s or 10m, up to {MAX_SECONDS // 86400} days")
        if not (seconds or may_be_zero):
            raise self.error("must be more than 0")
        return seconds

    def _word(self) -> str:
        return self.value.strip() if isinstance(self.value, str) else ""


def parse(data: bytes, name: str) -> Node:
    """Return the one document in `data`."""
    try:
        _vet(data, name)
        roots = (_tree(root, name) for root in yaml.compose_all(data, _LOADER))
        documents = list(islice((root for root in roots if root.kind != "empty"), 2))
    except yaml.reader.ReaderError as error:
        raise _unreadable(error, data, name) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data.decode(errors="replace"), name) from None
    except (ValueError, OverflowError):  # PyYAML without libyaml, given an escape beyond Unicode
        raise fault(f"{name}:1", "not valid YAML: an escape names no character; correct it") from None
    if len(documents) > 1:
        raise fault(documents[1].where, "a second YAML document starts here; join the two, or split the file")
    return documents[0] if documents else Node("", "empty", f"{name}:1")


def _unreadable(error: yaml.reader.ReaderError, data: bytes, name: str) -> InputError:
    line = data.count(b"\n", 0, error.position) + 1
    if 0 < error.character < 0x80 and yaml.reader.Reader.NON_PRINTABLE.match(chr(error.character)):
        return fault(f"{name}:{line}", f"YAML cannot hold the character U+{error.character:04X}; remove it")
    return fault(f"{name}:{line}", "this line is not UTF-8 text; save the file as UTF-8")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    lines = text.rstrip("\n").split("\n")
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if isinstance(error, yaml.composer.ComposerError):  # its own words would quote the text
        return fault(f"{name}:{number}", "an alias needs exactly one anchor; quote text that starts with *")
    started = min(error.context_mark.line + 1, number) if error.context_mark else max(number - 1, 1)
    for suspect in (number, started):
        for mark, cause in _PASTED.items():
            if mark in lines[suspect - 1]:
                return fault(f"{name}:{suspect}", f"not valid YAML, and this line holds {cause}")
    context = f" {error.context} from line {started}" if error.context else ""
    advice = "check the indentation and brackets, and quote text that starts with * or holds ': '"
    return fault(f"{name}:{number}", f"not valid YAML: {error.problem}{context}; {advice}")


def _vet(data: bytes, name: str) -> None:
    """Refuse tags and deep nesting. Composing would drop a bare `!`, and in libyaml crash on the nesting."""
    depth = count = 0
    for event in yaml.parse(data, _LOADER):
        where = f"{name}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.NodeEvent):
            count += 1
        _check_limits(depth, count, where)
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if getattr(event, "tag", None) not in _TAGS:
            raise fault(where, "YAML tags are not read; quote text that starts with !")


def _check_limits(depth: int, count: int, where: str) -> None:
    if depth > MAX_DEPTH:
        raise fault(where, f"nested deeper than the limit of {MAX_DEPTH} levels; check brackets and aliases")
    if count > MAX_VALUES:
        raise fault(where, f"over the limit of {MAX_VALUES:,} values, aliases expanded; split the file")


def _tree(root: yaml.Node, name: str) -> Node:
    count = 0

    def convert(node: yaml.Node, depth: int) -> Node:
        nonlocal count
        where = f"{name}:{node.start_mark.line + 1}"
        count += 1 + len(node.value) // 100
        _check_limits(depth, count, where)
        if isinstance(node, yaml.ScalarNode):
            return Node(node.value, _KINDS.get(node.tag.rpartition(":")[2], "text"), where)
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, depth + 1) for item in node.value], "a list", where)
        pairs = [(convert(key, depth + 1), convert(value, depth + 1)) for key, value in node.value]
        return Node(_mapping(pairs), "a mapping", where)

    return convert(root, 0)


def _mapping(pairs: list[tuple[Node, Node]]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, node in pairs:
        if not isinstance(key.value, str):
            raise fault(key.where, f"a key cannot be {key.kind}; quote text that starts with {{ or [")
        name = f"`{repr(key.value[:60])[1:-1]}`"
        if key.value in entries:
            raise fault(key.where, f"duplicate key {name}, first at {entries[key.value].where}; keep one")
        entries[key.value] = node._replace(where=key.where, name=name)
    if "<<" not in entries:
        return entries
    for merged in entries.pop("<<").items():
        if not isinstance(merged.value, dict):
            raise merged.expected("a mapping, or the alias of one")
        for inherited, node in merged.value.items():
            entries.setdefault(inherited, node)
    return entries
