"""Finds and parses the one XML document in a file that somebody has saved.

A CIB holds passwords, so no message here quotes a file, or passes on what a parser said about it.
"""

from __future__ import annotations

import io
import re
from typing import Literal

from lxml import etree

from ..errors import InputError
from ..reasons import Reason

# 32 nodes with 5,000 resources and their history make 150 MiB, and 5 million tags and attributes.
MAX_BYTES = 256 << 20
MAX_MARKUP = 12_000_000  # tags and attributes: these, not bytes, are what a tree's memory grows with
MAX_DEPTH = 256  # libxml2's own

Kind = Literal["cib", "crm_mon"]

_KINDS = {"cib": "cib", "crm_mon": "crm_mon", "pacemaker-result": "crm_mon"}
_TITLES = {"cib": "a CIB", "crm_mon": "crm_mon's XML"}
_OPTIONS = {"cib": "--cib", "crm_mon": "--crm-mon"}
_COMMANDS = {"cib": "cibadmin --query", "crm_mon": "crm_mon --output-as=xml --inactive"}

# Comments are matched only to step over them, as they may mention a tag.
_LANDMARK = re.compile(
    rb"<(?:!--.*?(?:-->|\Z)|(!DOCTYPE|cib|crm_mon|pacemaker-result)(?=[\s/>])"
    rb"|/(cib|crm_mon|pacemaker-result)\s*>)",
    re.DOTALL,
)
_CONFIGURATION = re.compile(rb"<(?:!--.*?(?:-->|\Z)|(/?configuration\s*>))", re.DOTALL)
_SECTION = (
    rb"<(configuration|crm_config|nodes|resources|constraints|status|primitive|group|clone|bundle)[\s/>]"
)
_DOCTYPE = "has a DOCTYPE, which Pacemaker never writes and we do not read"
_REPORT = rb"Cluster Summary|Cluster [Nn]ame:|Current DC:|Last updated:|Full [Ll]ist of [Rr]esources"


def label(path: str) -> str:
    """Return what a message calls this file."""
    return "standard input" if path == "-" else path


def parse_xml(data: bytes, kind: Kind, name: str, *, is_edited: bool = False) -> etree._Element:
    """Return the root of the one document in `data`. Text around it, such as a shell prompt, is dropped.

    One that `is_edited` keeps its comments, and may be a CIB's configuration section alone.
    """
    if len(data) > MAX_BYTES or data.count(b"<") + data.count(b"=") > MAX_MARKUP:
        limits = f"{MAX_BYTES >> 20} MiB or {MAX_MARKUP:,} tags and attributes"
        raise bad_file(name, f"is larger than the limit of {limits}; check that it is the right file")
    start, end = _locate(data, kind, name)
    # libxml2 2.9 can fail on over 10 MB given at once, which is how lxml would pass on a bare BytesIO.
    stream = io.BufferedReader(io.BytesIO(data[start:end]))
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=not is_edited, remove_pis=True
    )
    try:
        tree = etree.parse(stream, parser)
    except etree.XMLSyntaxError as error:
        fault = _what_else(data) if start is None else _syntax_fault(error, data, start, end)
        raise _unusable(name, kind, fault) from None
    if tree.docinfo.doctype:
        raise _unusable(name, kind, _DOCTYPE)
    root = tree.getroot()
    if is_edited and root.tag == "configuration":
        return root
    if str(root.tag) not in _KINDS:
        raise _unusable(name, kind, _what_else(data))
    if (found := _KINDS[str(root.tag)]) != kind:
        raise bad_file(name, f"is {_TITLES[found]}, not {_TITLES[kind]}; give it to {_OPTIONS[found]}")
    if lack := _missing(root, kind):
        raise _unusable(name, kind, lack)
    return root


def parse_configuration(data: bytes, name: str) -> etree._Element:
    """Return the configuration in a file that holds a whole CIB or only that section, with its comments."""
    tags = [found for found in _CONFIGURATION.finditer(data) if found[1]]
    if tags and not any(landmark.lastindex for landmark in _LANDMARK.finditer(data)):
        data = b"\n" * data.count(b"\n", 0, tags[0].start()) + data[tags[0].start() : tags[-1].end()]
    root = parse_xml(data, "cib", name, is_edited=True)
    for element in root.iter(etree.Element):  # white space would count as children in a patch
        element.text = None
        for child in element:
            child.tail = None
    return next(root.iter("configuration"))


def _locate(data: bytes, kind: Kind, name: str) -> tuple[int | None, int | None]:
    """Return where the root element starts and ends, with None for an end of it that is not found."""
    start = end = None
    for landmark in _LANDMARK.finditer(data):
        opened, closed = landmark.groups()
        if opened == b"!DOCTYPE":
            raise _unusable(name, kind, _DOCTYPE)
        if opened and start is not None:
            raise _unusable(name, kind, "holds more than one document, and each needs a file of its own")
        if closed and start is None:
            raise _unusable(name, kind, "is cut off: its beginning is missing")
        if opened:
            start = landmark.start()
        elif closed:
            end = landmark.end()
    return start, end


def _syntax_fault(error: etree.XMLSyntaxError, data: bytes, start: int, end: int | None) -> str:
    if "Excessive depth" in str(error):  # libxml2 has no code of its own for this
        return f"is nested deeper than the limit of {MAX_DEPTH} levels"
    if end is None:
        return "is cut off"
    line = data.count(b"\n", 0, start) + (error.lineno or 1)
    if error.code == etree.ErrorTypes.ERR_INVALID_ENCODING:
        return f"is not UTF-8 text (line {line})"
    return f"is not well-formed XML (line {line})"


def _what_else(data: bytes) -> str:
    """Return what a file is that holds none of Pacemaker's root elements."""
    head = data[:65536]
    if not data or data.isspace():
        return "is empty"
    if re.search(_REPORT, head):
        return "is the text output of crm_mon, pcs or crm, not XML"
    if re.search(_SECTION, head):
        return "is only a part of a CIB or of crm_mon's XML"
    if b"\0" in head:
        return "is neither UTF-8, nor one whole document of Pacemaker's in UTF-16 with a byte-order mark"
    return "is not Pacemaker's XML"


def _missing(root: etree._Element, kind: Kind) -> str | None:
    """Return why a well-formed document with the right root is of no use, or None if it is of use."""
    if kind == "cib":
        has_configuration = root.find("configuration") is not None
        return None if has_configuration else "is only a part of a CIB, with no <configuration>"
    if any(section.tag in ("summary", "nodes", "resources") for section in root):
        return None
    status = root.find("status")
    if status is not None and re.fullmatch("[1-9][0-9]{0,2}", code := status.get("code", "")):
        return f"holds only an error (exit status {code}), as when the cluster is not running on that node"
    return "holds no cluster status"


def bad_file(name: str, fault: str) -> InputError:
    return InputError(Reason.BAD_FILE, f"{label(name)} {fault}")


def _unusable(name: str, kind: Kind, fault: str) -> InputError:
    return bad_file(name, f"{fault}; save {_TITLES[kind]} with `{_COMMANDS[kind]} > FILE`")
