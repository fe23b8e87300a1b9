import subprocess

import pytest
from lxml import etree

from pcmk_restart.errors import ClusterError
from pcmk_restart.model import edits, records
from pcmk_restart.system.machine import Machine
from pcmk_restart.system.pacemaker import Pacemaker
from pcmk_restart.system.tools import Tools


class OnFile(Machine):
    def __init__(self, filed):
        self.filed, self.readings = filed, 0

    def run(self, argv, timeout, data=b"", env=None):
        if argv[:2] == ["cibadmin", "--query"]:
            return subprocess.CompletedProcess(argv, 0, self.filed.path.read_bytes(), b"")
        self.readings += argv[0] == "crm_mon"
        return super().run(argv, timeout, data, env)


def test_crm_mon_is_run_again_after_any_change_but_one_of_our_records(filed):
    machine = OnFile(filed.add("web-clone"))
    pacemaker = Pacemaker(Tools(machine, lambda line: None))
    filed.set("web-clone", "meta_attributes", is_managed="true")
    pacemaker.read()

    with filed.editing() as root:
        root.find("configuration/resources").append(
            edits.lease(records.Run("web-clone", "1", "node-1", "", "restart")).find(".//template")
        )
    assert (list(pacemaker.read().runs), machine.readings) == (["web-clone"], 1)

    filed.set("node-1", "instance_attributes", standby="on")
    assert pacemaker.read().nodes["node-1"].state == "standby"
    filed.set("web-clone", "meta_attributes", is_managed="false")
    assert not any(part.managed for part in pacemaker.read().resources["web-clone"].parts)
    with filed.editing(configuration=False) as root:
        root.set("dc-uuid", "3")
    assert pacemaker.read().dc == "node-2"
    filed.lose("node-0")
    assert pacemaker.read().nodes["node-0"].state == "offline"


def test_a_reading_for_a_message_leaves_other_tasks_the_cib_that_they_decide_on(filed):
    pacemaker = Pacemaker(Tools(OnFile(filed.add("web-clone")), lambda line: None))
    pacemaker.read()
    with filed.editing() as root:
        root.find("configuration/resources").clear()

    assert not pacemaker.peek().cib.resources
    assert pacemaker.verbatim("web-clone").get("id") == "web-clone"


def test_a_crm_mon_that_knows_only_the_old_options_is_asked_in_the_new_way_once(filed):
    class Old(OnFile):
        def run(self, argv, timeout, data=b"", env=None):
            if argv[0] == "crm_mon" and "--as-xml" not in argv:
                argv = [*argv, "--no-such-option"]
            return super().run(argv, timeout, data, env)

    machine = Old(filed.add("web-clone"))
    pacemaker = Pacemaker(Tools(machine, lambda line: None))
    assert (pacemaker.read().resources["web-clone"].serving, machine.readings) == (3, 2)

    filed.set("node-1", "instance_attributes", standby="on")

    assert (pacemaker.read().nodes["node-1"].state, machine.readings) == ("standby", 3)


@pytest.mark.parametrize("feature_set", ["3.16.99", "3.19.0", "3.100.0", "4.0.0"])
def test_tools_that_are_older_than_the_cluster_do_not_read_it(filed, feature_set):
    machine = OnFile(filed.add("web-clone"))
    pacemaker = Pacemaker(Tools(machine, lambda line: None))
    pacemaker.read()
    # The last old node has left, and a newer DC writes membership as a time.
    newer = filed.path.read_text().replace('in_ccm="true"', 'in_ccm="1700000000"')
    filed.path.write_text(newer.replace('crm_feature_set="3.16.1"', f'crm_feature_set="{feature_set}"', 1))

    with pytest.raises(ClusterError, match=f"the cluster's is {feature_set}") as raised:
        pacemaker.read()

    assert (raised.value.reason, machine.readings) == ("old-tools", 1)


class Rejecting(OnFile):
    """Every write gets the exit code that a failed condition has too."""

    def run(self, argv, timeout, data=b"", env=None):
        if "--modify" in argv:
            return subprocess.CompletedProcess(argv, 105, b"", b"Call cib_modify failed: No such device")
        return Machine.run(self, argv, timeout, data, {**(env or {}), "CIB_file": str(self.filed.path)})


def test_a_write_that_is_rejected_is_not_taken_for_one_whose_condition_failed(filed):
    pacemaker = Pacemaker(Tools(Rejecting(filed), lambda line: None))
    fragment = etree.XML("<configuration><constraints/></configuration>")

    assert pacemaker.merge("@epoch='0'", fragment) is False
    with pytest.raises(
        ClusterError, match=r"rejected a write to the configuration section: .*No such device"
    ):
        pacemaker.merge("@epoch", fragment)


def test_tools_that_are_newer_than_the_cluster_read_it(filed):
    filed.add("web-clone")
    filed.path.write_text(
        filed.path.read_text().replace('crm_feature_set="3.16.1"', 'crm_feature_set="3.6.1"')
    )

    assert Pacemaker(Tools(OnFile(filed), lambda line: None)).read().resources["web-clone"].serving == 3
