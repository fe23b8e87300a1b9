"""YAML as a tree of values that know their line, and that are typed by whoever reads them.

Scalars keep the text that was written, so `[chmod, 0644, x]` is not run as `chmod 420 x`. Nothing is
constructed from tags. Messages quote keys but no values, since a command may hold a password.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import yaml

from ..errors import InputError
from . import values

MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded; a long text counts once more for each 100 characters
MAX_SECONDS = 30 * 86400

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER = yaml.resolver.Resolver()
_TAGS = (None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")))
_KINDS = {"null": "empty", "bool": "a boolean", "int": "a number", "float": "a number"}
_PASTED = {
    "\t": "a tab; use spaces",
    "\xa0": "a no-break space; use plain spaces",
    "```": "a Markdown fence; remove it",
}
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def fault(where: str, message: str) -> InputError:
    return InputError("bad-manifest", f"{where}: {message}")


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
        """A single value stands for a list of one."""
        if not isinstance(self.value, list):
            return [self]
        return [item._replace(name=f"an entry of {self.name}") for item in self.value]

    def text(self, *, may_be_blank: bool = False) -> str:
        """One line that XML, a file name and a terminal can all hold."""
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


def parse(text: str, name: str) -> Node:
    """The one document in `text`."""
    text = text.replace("\r\n", "\n")
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise fault(f"{name}:{line}", f"YAML cannot hold the character U+{ord(odd[0]):04X}; remove it")
    try:
        documents = _Builder(yaml.parse(text, _LOADER), name).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except (ValueError, OverflowError):  # PyYAML without libyaml, given an escape beyond Unicode
        raise fault(f"{name}:1", "not valid YAML: an escape names no character; correct it") from None
    if len(documents) > 1:
        raise fault(documents[1].where, "a second YAML document starts here; join the two, or split the file")
    return documents[0] if documents else Node("", "empty", f"{name}:1")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    lines = text.rstrip("\n").split("\n")
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    started = min(error.context_mark.line + 1, number) if error.context_mark else max(number - 1, 1)
    for suspect in (number, started):
        for mark, cause in _PASTED.items():
            if mark in lines[suspect - 1]:
                return fault(f"{name}:{suspect}", f"not valid YAML, and this line holds {cause}")
    context = f" {error.context} from line {started}" if error.context else ""
    advice = "check the indentation and brackets, and quote text that starts with * or holds ': '"
    return fault(f"{name}:{number}", f"not valid YAML: {error.problem}{context}; {advice}")


class _Builder:
    """Builds from the parser's events, so that a limit is met before the rest of the file is read."""

    def __init__(self, events: Iterator[yaml.Event], name: str) -> None:
        self.events = events
        self.name = name
        self.anchors: dict[str | None, tuple[Node, int]] = {}  # each with the number of values in it
        self.count = 0

    def documents(self) -> list[Node]:
        roots = (self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent))
        return [root for root in roots if root.kind != "empty"]

    def node(self, event: yaml.NodeEvent, depth: int) -> Node:
        where = f"{self.name}:{event.start_mark.line + 1 if event.start_mark else 1}"
        if depth > MAX_DEPTH:
            raise fault(where, f"nested deeper than the limit of {MAX_DEPTH} levels; check the brackets")
        if getattr(event, "tag", None) not in _TAGS:
            raise fault(where, "YAML tags are not read; quote text that starts with !")
        before = self.count
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise fault(where, "no anchor above has this name; quote text that starts with *")
            node, size = self.anchors[event.anchor]
            self.spend(size, where)
            return node
        if isinstance(event, yaml.ScalarEvent):
            self.spend(1 + len(event.value) // 100, where)
            tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
            node = Node(event.value, _KINDS.get(tag.rpartition(":")[2], "text"), where)
        else:
            self.spend(1, where)
            children = []
            while isinstance(inner := next(self.events), yaml.NodeEvent):
                children.append(self.node(inner, depth + 1))
            if isinstance(event, yaml.SequenceStartEvent):
                node = Node(children, "a list", where)
            else:
                node = Node(_mapping(children), "a mapping", where)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - before
        return node

    def spend(self, size: int, where: str) -> None:
        self.count += size
        if self.count > MAX_VALUES:
            raise fault(where, f"over the limit of {MAX_VALUES:,} values, aliases expanded; split the file")


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    for key, node in zip(children[::2], children[1::2]):
        if not isinstance(key.value, str):
            raise fault(key.where, f"a key cannot be {key.kind}; quote text that starts with {{ or [")
        name = f"`{repr(key.value[:60])[1:-1]}`"
        if key.value in entries:
            raise fault(key.where, f"duplicate key {name}, first at {entries[key.value].where}; keep one")
        entries[key.value] = node._replace(where=key.where, name=name)
    for merged in entries.pop("<<").items() if "<<" in entries else ():
        if not isinstance(merged.value, dict):
            raise merged.expected("a mapping, or the alias of one")
        for inherited, node in merged.value.items():
            entries.setdefault(inherited, node)
    return entries
