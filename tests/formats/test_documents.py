"""Saved XML gives the clean file's result, or a message that names the cause."""

import bz2
import gzip
import io
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from pcmk_restart.errors import InputError
from pcmk_restart.formats import documents
from pcmk_restart.system import files

FIXTURES = Path(__file__).parents[2] / "fixtures/cib"
CLEAN = {
    "cib": (FIXTURES / "healthy.cib.xml").read_text("utf-8"),
    "crm_mon": (FIXTURES / "healthy.mon.xml").read_text("utf-8"),
}
SECRET = '<cib>\n<configuration>\n<nvpair name="password" value="hunter2 é"/>\n</configuration>\n</cib>\n'

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "declaration": lambda text: f'\n<?xml version="1.0"?>\n{text}'.encode(),
    "powershell": lambda text: f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode("utf-16"),
    "prompt": lambda text: f"[root@a ~]# ssh b save < /dev/null\n{text}[root@a ~]# \x1b[0m".encode(),
    "warnings": lambda text: f"warning: <none> & more\n{text}Connection closed.\n".encode(),
    "comments around": lambda text: f"<!-- <cib> -->{text}<!-- </cib> <crm_mon> -->".encode(),
    "comments within": lambda text: text.replace("<nodes>", "<nodes><!-- </cib> --><?note?>").encode(),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def load(tmp_path):
    def load(data, kind="cib"):
        path = tmp_path / "saved"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return documents.parse_xml(files.read(str(path)), kind, str(path))

    return load


def refusal(function, *arguments, **keywords):
    with pytest.raises(InputError) as caught:
        function(*arguments, **keywords)
    assert caught.value.reason == "bad-file"
    assert "hunter2" not in caught.value.message
    return caught.value.message


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_tree(load, how, kind):
    assert etree.tostring(load(SAVED[how](CLEAN[kind]), kind)) == etree.tostring(etree.XML(CLEAN[kind]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_accents_survive_in_the_declared_encoding(load, encoding):
    data = f'<?xml version="1.0" encoding="{encoding}"?>{SECRET}'.encode(encoding)
    assert load(data).find(".//nvpair").get("value") == "hunter2 é"


def test_the_older_root_of_crm_mon_is_accepted(load):
    assert load('<crm_mon version="1.1.23"><summary/></crm_mon>', "crm_mon").tag == "crm_mon"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bz2.compress(b"<cib/>"))))
    assert files.read("-") == b"<cib/>"
    assert refusal(documents.parse_xml, b"", "cib", "-").startswith("standard input is empty")


FAULTS = {
    "is empty": " \r\n",
    "text output": "Cluster Summary:\n  * Stack: corosync\n  * hunter2\n",
    "not Pacemaker's XML": "<html>hunter2</html>",
    "give it to --crm-mon": CLEAN["crm_mon"],
    "is cut off;": SECRET[:60],
    "beginning is missing": SECRET[10:],
    "is cut off; save": SECRET.encode().partition(b"\xa9")[0],
    "with a byte-order mark": SECRET.encode("utf-16-be"),
    "one whole document": SECRET[:60].encode("utf-16"),
    "has a DOCTYPE": f"<!DOCTYPE cib>{SECRET}".encode("utf-16"),
    "not a CIB": CLEAN["crm_mon"].encode("utf-16"),
    "damaged or cut off": bz2.compress(SECRET.encode())[:-20],
    "more than one document": SECRET + CLEAN["crm_mon"],
    "only a part of a CIB or": '<resources><primitive id="hunter2"/></resources>',
    "no <configuration>": "<cib><status/></cib>",
    "not well-formed XML (line 5)": "$ cat cib.xml\n\n" + SECRET.replace("hunter2", "&hunter2;"),
    "not UTF-8 text (line 3)": SECRET.encode("cp1252"),
    "DOCTYPE": '<!DOCTYPE cib [<!ENTITY e SYSTEM "hunter2">]><cib><configuration>&e;</configuration></cib>',
    "256 levels": "<cib>" + "<a>" * 300 + "</a>" * 300 + "</cib>",
    "unpack it first with bzcat": bz2.compress(bytes(1 << 20)) * 5000,
    "unpack it first with zcat": gzip.compress(SECRET.encode() + b" " * files.MAX_PACKED, 0),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_wrong_file_is_refused_with_its_cause(load, cause):
    assert cause in refusal(load, FAULTS[cause])


def test_a_cib_in_place_of_crm_mon_names_the_other_option(load):
    assert "give it to --cib" in refusal(load, SECRET, "crm_mon")


def test_a_result_with_only_an_error_is_not_an_empty_cluster(load):
    text = '<pacemaker-result><status code="102" message="hunter2"/></pacemaker-result>'
    assert "exit status 102" in refusal(load, text, "crm_mon")
    assert "no cluster status" in refusal(load, text.replace("102", "0"), "crm_mon")


@pytest.mark.parametrize(("mode", "level", "copies"), [("w:bz2", 9, 1), ("w:gz", 0, 200)])
def test_a_whole_crm_report_is_not_taken_for_the_cib_in_it(load, mode, level, copies):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode, compresslevel=level) as archive:
        for number in range(copies):
            archive.add(FIXTURES / "healthy.cib.xml", f"{number}/cib.xml")
    assert (packed.tell() > files.MAX_PACKED) == (copies > 1)
    assert "tar archive" in refusal(load, packed.getvalue())


def test_a_path_that_is_not_a_readable_file_is_named(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert refusal(files.read, str(tmp_path)).startswith(f"{tmp_path} is a folder")
    assert "does not exist" in refusal(files.read, str(tmp_path / "missing"))
    assert "cannot be read" in refusal(files.read, str(tmp_path / "loop"))


@pytest.mark.parametrize("size", [(1 << 20) + 1, files.MAX_UNPACKED + 1])
def test_size_is_bounded_before_and_after_unpacking(tmp_path, size):
    (tmp_path / "packed").write_bytes(gzip.compress(bytes(size)))
    assert "limit of 1 MiB" in refusal(files.read, str(tmp_path / "packed"), limit=1 << 20)
    assert "limit of 1 MiB" in refusal(files.read, "/dev/zero", limit=1 << 20)


def test_too_many_tags_are_refused_before_a_tree_is_built():
    data = b"<cib>" + b"<a/>" * documents.MAX_MARKUP + b"</cib>"
    assert "tags and attributes" in refusal(documents.parse_xml, data, "cib", "dense")


def test_the_limits_leave_room_for_32_nodes_with_5000_resources():
    entry = max((etree.tostring(op) for op in etree.XML(CLEAN["cib"]).iter("lrm_rsc_op")), key=len)
    assert 32 * 5000 * len(entry) * 2 < documents.MAX_BYTES
    assert 32 * 5000 * (entry.count(b"=") + 1) * 2 < documents.MAX_MARKUP


def test_a_cib_of_over_10_mb_is_read_whole(load):
    entry = f'<op id="é" note="{"x" * 500}"/>\n'
    assert len(load(f"<cib><configuration/><status>{entry * 30_000}</status></cib>").find("status")) == 30_000


@seeded
@given(
    st.sampled_from([*(save(SECRET) for save in SAVED.values()), b""]),
    st.integers(0, 200),
    st.integers(0, 20),
    st.binary(max_size=20)
    | st.sampled_from([b"<cib>", b"</cib>", b"<!--", b"<![CDATA[", b"&#0;", b"<a:b/>"]),
)
def test_any_damage_gives_a_tree_or_an_error_that_keeps_the_secret(tmp_path_factory, data, at, lost, noise):
    path = tmp_path_factory.getbasetemp() / "damaged.xml"
    path.write_bytes(data[:at] + noise + data[at + lost :])
    try:
        root = documents.parse_xml(files.read(str(path)), "cib", "damaged.xml")
    except InputError as error:
        assert error.reason == "bad-file"
        assert "hunter2" not in error.message
    else:
        assert root.find("configuration") is not None
