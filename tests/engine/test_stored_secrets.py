"""A secret is not shown, not stored, and not written over cibsecret's."""

import base64
import json
import re
import shutil
import zlib

import pytest

from tests.engine.test_definitions import manifest, value, values, with_edition
from tests.file_cluster import EACH_ONCE
from tests.files import FIXTURES

PRIVATE_PIN = '<resource-agent><parameters><parameter name="pin" private="1"/></parameters></resource-agent>'


def everything_stored(filed):
    """The CIB, and whatever is packed in it."""
    text = filed.path.read_text()
    for packed in re.findall(r"eJ[\w+/]{10,}=*", text):
        text += zlib.decompress(base64.b64decode(packed)).decode("latin-1")
    return text


def test_a_rotated_password_is_nowhere_and_rollback_asks_for_it(filed):
    ran = with_edition(filed, "web-clone", db_password="old one").run("update", "web", "db_password=new one")

    assert (ran.code, re.findall("old one|new one", ran.out + ran.err)) == (0, [])
    assert re.findall("old one|new one", everything_stored(filed)) == ["new one"]

    asked = filed.run("update", "web-clone", "--rollback")
    assert asked.verdict == (3, "needs-secret")
    assert "pcmk-restart update web --rollback db_password=VALUE" in asked.out
    assert filed.run("update", "web", "--rollback", "db_password=x", "edition=2").verdict == (2, "bad-usage")

    assert filed.run("update", "web", "--rollback", "db_password=old one").code == 0
    assert (value(filed, "db_password"), "new one" in everything_stored(filed)) == (["old one"], False)


def test_a_parameter_that_the_agent_calls_private_is_a_secret(filed):
    with_edition(filed, "single", pin="4711x").programs["crm_resource"] = lambda node, _: (0, PRIVATE_PIN)

    ran = filed.run("update", "single", "pin=4712x")

    assert ran.result["diff"] == ["- parameter pin: ***", "+ parameter pin: ***"]
    assert "4711x" not in everything_stored(filed) + ran.err


@pytest.mark.parametrize("change", ["db_password=new", "db_password="])
def test_what_cibsecret_keeps_is_not_overwritten(filed, change):
    ran = with_edition(filed, "web-clone", db_password="lrm://").run("update", "web-clone", change)

    assert (ran.verdict, filed.writes) == ((3, "bad-definition"), [])
    assert "cibsecret set web db_password" in ran.result["message"]


def test_a_run_goes_back_from_a_password_that_fails(filed):
    with_edition(filed, "single", db_password="good")
    filed.fail("single", "start", "node-0", lambda parameters: parameters["db_password"] == "bad")

    assert filed.run("update", "single", "db_password=bad").verdict == (1, "definition-failed")

    assert values(filed, "single", "start", "db_password")[-1] == "good"


@pytest.mark.long
def test_another_node_goes_back_with_the_password_that_an_old_replica_still_has(filed):
    with_edition(filed, "web-clone", db_password="good")
    filed.fail("web", "start", "node-1", lambda parameters: parameters["db_password"] == "bad")
    path = manifest(filed, resource="web-clone", parameters={"db_password": "bad"})
    assert filed.run("apply", path).code == 0

    assert filed.run("apply", path, on="node-1").verdict == (1, "definition-failed")

    assert values(filed, "web-clone", "start", "db_password")[-1] == "good"


@pytest.mark.long
def test_another_node_says_what_it_needs_to_go_back_to_secret_options(filed):
    filed.add("proxy-bundle").run("update", "proxy-bundle", "--container-options=-e A=hush")
    filed.faults = {
        (f"proxy-bundle-podman-{n}", "start", "node-1"): lambda p: "bad" in str(p) for n in range(3)
    }
    path = manifest(filed, resource="proxy-bundle", bundle={"options": "--bad"})
    assert filed.run("apply", path).code == 0

    ran = filed.run("apply", path, on="node-1")

    assert (ran.code, "hush" in everything_stored(filed)) == (1, False)
    assert "update proxy-bundle --rollback --container-options OPTIONS" in ran.result["message"]
    assert filed.run("update", "proxy-bundle", "--rollback", "--container-options=-e A=hush").code == 0
    assert len(filed.roles("proxy-bundle")) == 3


@pytest.mark.parametrize("first", ["restart", pytest.param("rollback", marks=pytest.mark.long)])
def test_a_sealed_record_opens_and_is_converted_at_the_next_write(filed, first):
    shutil.copy(FIXTURES / "release-512821d-rotated-password.cib.xml", filed.path)

    if first == "rollback":
        assert filed.run("update", "web-clone", "--rollback").code == 0
        assert (value(filed, "db_password"), filed.starts("web-clone")) == (["old-secret"], EACH_ONCE)
    else:
        assert filed.run("restart", "web-clone", "--node", "node-1").code == 0

    (record,) = filed.root.xpath("//nvpair[starts-with(@name,'pcmk-restart-rollover')]/@value")
    assert ("sealed" in json.loads(record), "-secret" in record) == (False, False)
    assert filed.run("update", "web-clone", "--rollback").verdict == (3, "needs-secret")
