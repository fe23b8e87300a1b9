"""Files as people save them: bytes to text, and text to the one XML document in it.

A CIB holds passwords, so no message here quotes a file, or passes on what a parser said about it.
"""

from __future__ import annotations

import io
import json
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
    r"<(?:!--.*?(?:-->|\Z)|(!DOCTYPE|cib|crm_mon|pacemaker-result)(?=[\s/>])"
    r"|/(cib|crm_mon|pacemaker-result)\s*>)",
    re.DOTALL,
)
_SECTION = (
    r"<(configuration|crm_config|nodes|resources|constraints|status|primitive|group|clone|bundle)[\s/>]"
)
_REPORT = r"Cluster Summary|Cluster [Nn]ame:|Current DC:|Last updated:|Full [Ll]ist of [Rr]esources"


def label(path: str) -> str:
    """What a message calls this file."""
    return "standard input" if path == "-" else path


def decode(data: bytes, name: str) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if error.reason in ("unexpected end of data", "truncated data"):
            raise bad_file(name, "is cut off in the middle of a character; copy it again") from None
        line = data.count(b"\n", 0, error.start) + 1
        raise bad_file(name, f"is not UTF-8 or UTF-16 text (line {line}); save it as UTF-8") from None


def parse_xml(data: bytes, kind: Kind, name: str) -> etree._Element:
    """The root of the one document in `data`. Text around it, such as a shell prompt, is dropped."""
    if len(data) > MAX_BYTES or data.count(b"<") + data.count(b"=") > MAX_MARKUP:
        limits = f"{MAX_BYTES >> 20} MiB or {MAX_MARKUP:,} tags and attributes"
        raise bad_file(name, f"is larger than the limit of {limits}; check that it is the right file")
    text = decode(data, name)
    start, end = _locate(text, kind, name)
    # libxml2 2.9 can fail on over 10 MB given at once, which is how lxml would pass on a bare BytesIO.
    stream = io.BufferedReader(io.BytesIO(text[start:end].encode()))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.parse(stream, parser).getroot()
    except etree.XMLSyntaxError as error:
        if "Excessive depth" in str(error):
            raise _unusable(name, kind, f"is nested deeper than the limit of {MAX_DEPTH} levels") from None
        line = text.count("\n", 0, start) + (error.lineno or 1)
        fault = "is cut off" if end is None else f"is not well-formed XML (line {line})"
        raise _unusable(name, kind, fault) from None
    if lack := _missing(root, kind):
        raise _unusable(name, kind, lack)
    return root


def _locate(text: str, kind: Kind, name: str) -> tuple[int, int | None]:
    """Where the root element starts and ends. Parsing only that keeps every DTD from the parser."""
    root, start, end = None, 0, None
    for mark in _LANDMARK.finditer(text):
        opened, closed = mark.groups()
        if opened == "!DOCTYPE":
            raise _unusable(name, kind, "has a DOCTYPE, which Pacemaker never writes and we do not read")
        if opened and root:
            raise _unusable(name, kind, "holds more than one document, and each needs a file of its own")
        if opened:
            root, start = opened, mark.start()
        elif closed:
            if not root:
                raise _unusable(name, kind, "is cut off: its beginning is missing")
            end = mark.end()
    if not root:
        raise _unusable(name, kind, _instead(text))
    if (found := _KINDS[root]) != kind:
        raise bad_file(name, f"is {_TITLES[found]}, not {_TITLES[kind]}; give it to {_OPTIONS[found]}")
    return start, end


def _instead(text: str) -> str:
    """What a file is that has none of our root elements."""
    head = text[:65536]
    if not text or text.isspace():
        return "is empty"
    if re.search(_REPORT, head):
        return "is the text output of crm_mon, pcs or crm, not XML"
    if re.search(_SECTION, head):
        return "is only a part of a CIB or of crm_mon's XML"
    return "is not Pacemaker's XML"


def _missing(root: etree._Element, kind: Kind) -> str | None:
    """Why a well-formed document with the right root is still of no use."""
    if kind == "cib":
        return (
            "is only a part of a CIB, with no <configuration>" if root.find("configuration") is None else None
        )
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
