"""Asking before harm, with real HAProxy, nginx and redis. See docs/checks.md."""

import time
from dataclasses import replace

from lab.clients import HttpClient
from lab.cluster import nginx
from lab.cluster.definitions import Resource, clone, fresh_copy, primitive
from lab.cluster.services import HAPROXY_CONFIG
from tests.live.support import Run, configuration, leftovers, other_than, primary

REDIS_CONFIG = "/etc/redis-lab/redis.conf"


def redis_clone():
    inner = primitive("redis", "heartbeat:redis", {"config": REDIS_CONFIG}, promotable=True)
    xml = clone("redis-clone", inner, {"promotable": "true", "notify": "true"})
    return Resource("redis-clone", xml, 3, 1, fresh_copy("/var/lib/redis"))


def edit(cluster, node, path, old, new):
    """As deployment tools do it: the file is replaced, not rewritten."""
    cluster.run(node, "sed", "-i", f"s|{old}|{new}|", path)


def answer(cluster, node):
    page = "import urllib.request as web; print(web.urlopen('http://127.0.0.1', timeout=3).read().decode())"
    return cluster.run(node, "python3", "-c", page).stdout.strip()


def test_haproxy_is_not_reloaded_or_restarted_on_a_file_that_it_rejects(cluster):
    cluster.add("haproxy-bundle")
    (home,) = cluster.roles("vip")
    reload = ("reload", "haproxy-bundle", "--signal", "USR2", "--if-changed", HAPROXY_CONFIG)
    edit(cluster, home, HAPROXY_CONFIG, "v1", "v2")

    with HttpClient(cluster) as client:
        edit(cluster, home, HAPROXY_CONFIG, "frontend", "frontned")
        for command in (reload, ("restart", "haproxy-bundle")):
            refused = Run(cluster, *command, on=home).ends(3).result
            assert (refused["reason"], "frontned" in refused["message"]) == ("invalid-config", True)
    assert not client.report.losses

    # The config test binds nothing, so only the missing workers show this one.
    edit(cluster, home, HAPROXY_CONFIG, "frontned lab", "frontend lab\\n    bind 192.0.2.99:81")
    assert Run(cluster, *reload, "--timeout", "5", on=home).ends(1).result["reason"] == "reload-failed"
    assert Run(cluster, *reload, "--timeout", "5", on=home).ends(1).result["reason"] == "reload-failed"

    edit(cluster, home, HAPROXY_CONFIG, "bind 192.0.2.99:81", "")
    assert "has reloaded" in Run(cluster, *reload, on=home).ends().result["message"]
    assert answer(cluster, home) == f"v2 on {home}"


def test_a_restart_is_judged_by_the_file_that_the_next_container_will_mount(cluster):
    bundle = cluster.resource("haproxy-bundle")
    cluster.add(replace(bundle, xml=bundle.xml.replace('"/etc/haproxy"', f'"{HAPROXY_CONFIG}"')))
    restart = ("restart", "haproxy-bundle", "--local")

    edit(cluster, "node-1", HAPROXY_CONFIG, "frontend", "frontned")
    assert Run(cluster, *restart, on="node-1").ends(3).result["reason"] == "invalid-config"

    edit(cluster, "node-1", HAPROXY_CONFIG, "frontned", "frontend")
    reload = Run(cluster, "reload", "haproxy-bundle", "--signal", "USR2", on="node-1").ends(3)
    assert "still has the old file mounted" in reload.result["message"]
    assert not Run(cluster, *restart, on="node-1").ends().result["notes"]


def test_nginx_is_not_reloaded_restarted_or_updated_on_a_file_that_it_rejects(cluster):
    cluster.add("nginx-group")
    (home,) = cluster.roles("nginx-group")
    reload = ("reload", "nginx", "--cmd", "nginx -s reload", "--if-changed", nginx.CONFIG)
    edit(cluster, home, nginx.CONFIG, "v1", "v2")

    with HttpClient(cluster) as client:
        Run(cluster, "update", "nginx", "configfile=/typo", on=home).ends(3)
        edit(cluster, home, nginx.CONFIG, "listen", "lsiten")
        for command in (reload, ("restart", "nginx-group")):
            refused = Run(cluster, *command, on=home).ends(3).result
            assert (refused["reason"], "lsiten" in refused["message"]) == ("invalid-config", True)
        edit(cluster, home, nginx.CONFIG, "lsiten", "listen")
        assert "has reloaded" in Run(cluster, *reload, on=home).ends().result["message"]

    assert not client.report.losses
    assert answer(cluster, home) == f"v2 on {home}"


def test_redis_is_kept_from_a_fatal_start_or_else_brought_back(cluster):
    cluster.add(redis_clone())
    here = primary(cluster, "redis-clone")
    broken, before = other_than(cluster, here), configuration(cluster)
    peers = set(cluster.nodes) - {broken}

    typo = Run(cluster, "update", "redis-clone", "config=/typo", on=here).ends(3).result
    assert (typo["reason"], "/typo does not exist" in typo["message"]) == ("invalid-parameters", True)
    assert configuration(cluster) == before

    cluster.run(broken, "mv", REDIS_CONFIG, "/root/redis.conf")
    for node in (broken, here):
        assert (
            Run(cluster, "restart", "redis-clone", on=node).ends(3).result["reason"] == "invalid-parameters"
        )

    regardless = ("--node", broken, "--override", "invalid-parameters")
    fatal = Run(cluster, "restart", "redis-clone", *regardless, on=here).ends(1).result
    assert "Pacemaker stopped redis-clone on every node" in fatal["message"]
    assert (set(cluster.roles("redis-clone")), leftovers(cluster)) == (peers, [])
    assert primary(cluster, "redis-clone") in peers
    time.sleep(2)
    cluster.settle()
    assert set(cluster.roles("redis-clone")) == peers

    cluster.run(broken, "mv", "/root/redis.conf", REDIS_CONFIG)
    assert not Run(cluster, "restart", "redis-clone", "--local", on=broken).ends().result["notes"]


def test_the_agent_in_a_bundle_is_asked_in_its_container(cluster):
    cluster.add("redis-bundle")

    typo = Run(cluster, "update", "redis-bundle", "config=/typo").ends(3).result

    assert (typo["reason"], "/typo does not exist" in typo["message"]) == ("invalid-parameters", True)
