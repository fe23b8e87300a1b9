"""What is stored in clusters. A change that breaks one of these tests needs a new format and a migration."""

import json
from pathlib import Path

import pytest
from lxml import etree

from pcmk_restart.api import Cluster, Error, Options
from pcmk_restart.formats import definition, ids
from pcmk_restart.model import records
from pcmk_restart.model.progress import Progress
from pcmk_restart.model.request import Request

FIXTURES = Path(__file__).parents[2] / "fixtures" / "cib"


def test_ids_stay_as_released():
    assert (
        records.note_id("multi-clone", "node-0") == "pcmk-restart-note-multi-clone-fdb9ccce-node-0-64f52cc9"
    )
    assert ids.of("token", "kv-bundle", "node-1") == "pcmk-restart-token-kv-bundle-e8d358c2-node-1-13f21c5f"


@pytest.mark.parametrize("name", ["a'b", 'a"] | //*', "<é>&", "x" * 500, "\udcff"])
def test_any_name_gives_a_plain_id_of_its_own(name):
    made = ids.of("run", name)

    assert made.replace("-", "").replace("_", "").isalnum()
    assert made.isascii()
    assert not ids.of("run", name + "1").startswith(made)


def test_format_1_opens_whole():
    note = '{"format":1,"config":{"k":"d"},"hooks":["h"],"rejected":"r","cycle":"c"}'
    rollover = '{"format":1,"running":{"n":"d"},"before":"b","failed":"f"}'
    run = (
        '{"format":1,"resource":"r","id":"i","node":"n","process":"p","command":"restart","beat":2,"renewed":3,'
        '"released":true,"covers":["c"],"hosts":["h"],"request":{"hosts":["h"],"member":null,"options":'
        '{"strategy":"rolling","primary":"skip","max_unavailable":2,"health":false,"min_healthy":null,'
        '"timeout":9.0,"allow_collateral":false,"force":true},"lenient":false},"progress":{"old":{"u h":""},'
        '"known":["k"],"wanted":["h"],"done":["d"],"suspects":[]}}'
    )

    for kind, text in ((records.Note, note), (records.DefinitionChange, rollover), (records.Run, run)):
        assert json.loads(records.dump(records.load(kind, text))).items() >= json.loads(text).items()
    stored = records.load(records.Run, run)
    options = Options(primary="skip", max_unavailable=2, timeout=9, force=True)
    assert Request.load("r", stored.request) == Request("r", ("h",), options=options)
    assert Progress.load(stored.progress).dump().items() >= stored.progress.items()


def test_a_definitions_digest_stays_as_released():
    bundle = etree.parse(str(FIXTURES / "healthy.cib.xml")).find("configuration/resources/bundle")
    bundle[:] = [each for each in bundle if each.tag != "instance_attributes"]  # they did not count then

    assert definition.digest(definition.of(bundle)) == "8a2953fa9f7d38a3"


@pytest.mark.parametrize("text", ["", "{", "[]", "null", '{"format":1,"config":7}', "[" * 100_000])
def test_a_damaged_record_reads_as_empty(text):
    assert records.load(records.Note, text) == records.Note()


def test_a_health_command_is_never_stored():
    request = Request("r", options=Options(health=("mysql", "-phunter2")))

    assert "hunter2" not in records.dump(records.Run(request=request.dump()))


def with_property(tmp_path, name, value):
    tree = etree.parse(str(FIXTURES / "healthy.cib.xml"))
    holder = tree.find("configuration/crm_config/cluster_property_set")
    holder.insert(0, etree.Element("nvpair", id="added", name=name, value=value))
    tree.write(str(tmp_path / "cib.xml"))
    return Cluster(str(tmp_path / "cib.xml"), str(FIXTURES / "healthy.mon.xml"))


def test_a_record_of_a_later_format_is_not_guessed_at(tmp_path):
    cluster = with_property(tmp_path, records.note_id("volume", "controller-1"), '{"format":2}')

    with pytest.raises(Error) as raised:
        cluster.restart("volume")

    assert raised.value.reason == "newer-format"
