"""For tests on saved files: the fixtures, edited copies of them, and the command line in this process."""

import contextlib
import io
import itertools
import json
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from pcmk_restart.cli import commands

FIXTURES = Path(__file__).parent.parent / "fixtures/cib"
RELEASES = ("bullseye", "bookworm", "trixie")
_serial = itertools.count()


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def result(self):
        (only,) = self.json["results"]
        return only

    @property
    def verdict(self):
        return self.code, self.result["reason"]

    @property
    def nodes(self):
        return [step["node"] for step in self.result["steps"]]


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = commands.run([str(each) for each in arguments])
    return Ran(code, out.getvalue(), err.getvalue())


def pair(name):
    return "--cib", FIXTURES / f"{name}.cib.xml", "--crm-mon", FIXTURES / f"{name}.mon.xml"


def status(*files):
    """The resources by id."""
    ran = run(*files, "status", "--json")
    assert ran.code == 0, ran.err
    return {each["id"]: each for each in ran.json["resources"]}


def plan(files, *arguments):
    ran = run(*files, "restart", "--json", *arguments)
    (result,) = ran.json["results"]
    return {**result, "exit": ran.code, "nodes": [step["node"] for step in result["steps"]]}


def places(resource):
    return sorted((replica["node"] or "", replica["role"]) for replica in resource["replicas"])


def pairs(tag, values, *, rule="", **attributes):
    """A set of name-value pairs, as XML."""
    name = attributes.pop("id", f"set-{next(_serial)}")
    more = "".join(f' {key}="{value}"' for key, value in attributes.items())
    inner = "".join(
        f'<nvpair id="{name}-{key}" name="{key}" value="{value}"/>' for key, value in values.items()
    )
    return f'<{tag} id="{name}"{more}>{rule}{inner}</{tag}>'


def meta(values, **options):
    return pairs("meta_attributes", values, **options)


class Copy:
    """A fixture to edit. Elements are named by an id or an XPath, which must match."""

    def __init__(self, name, folder):
        self.root = etree.parse(FIXTURES / f"{name}.xml").getroot()
        self.path = folder / f"{next(_serial)}-{name}.xml"

    def find(self, where):
        found = self.root.xpath(where if "/" in where else f"configuration//*[@id='{where}']")
        assert found, where
        return found

    def add(self, where, xml):
        self.find(where)[0].extend(etree.XML(f"<all>{xml}</all>"))
        return self

    def set(self, where, attributes):
        for each in self.find(where):
            each.attrib.update(attributes)
        return self

    def remove(self, where):
        for each in self.find(where):
            each.getparent().remove(each)
        return self

    def rename(self, old, new):
        for each in self.root.iter():
            each.attrib.update({key: value.replace(old, new) for key, value in each.items()})
        return self

    @property
    def option(self):
        self.path.write_bytes(etree.tostring(self.root))
        return "--cib" if self.root.tag == "cib" else "--crm-mon", self.path


def until_there_is(file):
    """A shell line that lasts for as long as a test wants, whatever its clock says. At most a minute."""
    return f"for i in $(seq 600); do test -e {file} && break; sleep 0.1; done"
