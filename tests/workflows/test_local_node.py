"""The image check of `status` finds this node as every command does, whatever the machine is called."""

import json

import pytest


def podman_with_a_moved_tag(node, arguments):
    names = arguments[arguments.index("--") + 1 :]
    return 0, json.dumps([{"Image": "old"} if "podman" in name else {"Id": "new"} for name in names])


@pytest.mark.parametrize("told_by", ["crm_node", "the environment", "the host name"])
def test_an_old_image_is_seen_where_the_node_s_name_is_not_the_host_s(filed, monkeypatch, told_by):
    filed.add("proxy-bundle").programs["podman"] = podman_with_a_moved_tag
    if told_by == "crm_node":
        filed.programs["crm_node"] = lambda node, arguments: (0, "node-1\n")
    elif told_by == "the environment":
        monkeypatch.setenv("PCMK_RESTART_LOCAL_NODE", "node-1")

    ran = filed.run("status", on="Node-1.example.com" if told_by == "the host name" else "rack-7")

    (bundle,) = ran.json["resources"]
    assert [replica["node"] for replica in bundle["replicas"] if replica["outdated"]] == ["node-1"]
