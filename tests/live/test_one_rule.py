"""Definitions that must not be written or shown, and a drain that is cut short."""

import signal

from tests.live.support import Run, apply, definitions, leftovers, manifest, other_than, primary


def test_a_definition_is_written_only_by_a_node_that_can_try_it(cluster):
    cluster.add("single")
    (home,) = cluster.roles("single")
    before = definitions(cluster)
    manifest(cluster, {"name": "s", "resource": "single", "parameters": {"edition": "bad"}})

    assert apply(cluster, on=other_than(cluster, home)).ends().verdict == ("skipped", "not-here")
    assert definitions(cluster) == before

    tried = apply(cluster, on=home).ends(1)

    assert tried.result["undone"] == [{"kind": "definition", "resource": "single", "node": None}]
    assert len(tried.result["serving"]["single"]) == 1
    assert definitions(cluster) == before


def test_a_meta_attribute_is_refused_and_nothing_restarts(cluster):
    cluster.add("single")
    cluster.ask("crm_resource", "-r", "single", "--meta", "-p", "resource-stickiness", "-v", "1")

    run = Run(cluster, "update", "single", "resource-stickiness=100").ends(2)

    assert "meta attribute" in run.result["message"]
    assert run.starts("single") == {}


def test_a_password_inside_a_value_reaches_no_output_record_or_syslog(cluster):
    cluster.add("web-clone")
    Run(cluster, "update", "web-clone", "tuning=redis-cli -a OLDS3CRET ping").ends()

    run = Run(cluster, "update", "web-clone", "tuning=redis-cli -a NEWS3CRET ping").ends()

    assert "S3CRET" not in run.stdout + run.stderr
    assert "OLDS3CRET" not in cluster.ask("cibadmin", "--query")
    assert not [
        line for line in cluster.syslog("node-0").splitlines() if "S3CRET" in line and "pcmk-restart[" in line
    ]


def test_a_drain_that_is_interrupted_is_finished_by_the_advice(cluster):
    cluster.add("store-clone")
    node = primary(cluster, "store-clone")
    cluster.fault("store-clone", node, demote=3)
    run = Run(cluster, "drain", node)
    run.reaches("store-clone", "demote")

    run.process.send_signal(signal.SIGINT)

    assert run.ends(130).result["message"].endswith(f"pcmk-restart drain {node}")
    assert Run(cluster, "drain", node).ends().result["down"] == {"store-clone": [node]}
    assert leftovers(cluster) == []
