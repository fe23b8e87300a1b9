"""Units on a shared disk, on nodes that boot systemd."""

from dataclasses import replace

import pytest

from lab.clients import HttpClient
from lab.cluster import units
from tests.live.support import EACH_ONCE, QUICK, Run, leftovers, other_than

CONFIGS = {
    "nginx-unit": units.NGINX_CONFIG,
    "apache-unit": units.APACHE_CONFIG,
    "pgsql-unit": units.POSTGRES_CONFIG,
    "haproxy-unit": "/etc/haproxy/haproxy.cfg",
}


@pytest.fixture
def cluster(systemd_cluster):
    return systemd_cluster


def append(cluster, node, path, line):
    with cluster.path(node, path).open("a") as file:
        file.write(f"\n{line}\n")


def home_of(cluster, name):
    (home,) = cluster.roles("vip" if name == "haproxy-unit" else name)
    return home


def starts(cluster, name):
    return cluster.ask("cibadmin", "--query", "--xpath", f"//lrm_rsc_op[@id='{name}-service_last_0']")


@pytest.mark.parametrize("name", CONFIGS)
def test_a_healthy_unit_rolls_and_drains_with_its_port_firewalled_and_a_broken_peer_is_refused(cluster, name):
    cluster.add(name)
    cluster.firewall([80, 5432])
    home = home_of(cluster, name)
    passive = other_than(cluster, home)

    for command in (("restart", name), ("drain", home), ("undrain", home)):
        notes = Run(cluster, *command, *QUICK, on=passive).ends().result["notes"]
        assert notes == []
    for node in cluster.nodes:
        assert Run(cluster, "status", "--check", on=node).ends()

    home, before = home_of(cluster, name), starts(cluster, name)
    for node in set(cluster.nodes) - {home}:
        append(cluster, node, CONFIGS[name], "this is { nonsense")
    command = ("restart", name) if name == "haproxy-unit" else ("drain", home)
    for flags, node in (((), home), (("--preflight",), other_than(cluster, home))):
        assert Run(cluster, *command, *flags, on=node).ends(3).verdict == ("refused", "invalid-config")
    assert starts(cluster, name) == before
    complaints = [
        Run(cluster, "status", "--check", on=node).ends(0, 3).json["complaint"] for node in cluster.nodes
    ]
    assert any("rejects the configuration" in (complaint or "") for complaint in complaints)


def test_a_test_that_lacks_only_the_filesystem_or_the_address_refuses_nothing_and_changes_nothing(cluster):
    cluster.add("nginx-unit")
    home = home_of(cluster, "nginx-unit")
    passive = other_than(cluster, home)
    cluster.path(home, "/srv/www/extra.conf").write_text("# on the shared disk\n")
    for line in (
        "server { listen 192.0.2.200:81; access_log /var/log/new.log; }",
        "include /srv/www/extra.conf;",
    ):
        for node in cluster.nodes:
            append(cluster, node, units.NGINX_CONFIG, line)

        assert Run(cluster, "drain", home, "--preflight", on=passive).ends().verdict == ("planned", None)
    assert not any(cluster.path(node, "/var/log/new.log").exists() for node in cluster.nodes)
    assert Run(cluster, "drain", home, *QUICK, on=passive).ends().result["notes"] == []


def test_the_last_replica_that_serves_is_not_stopped(cluster):
    cluster.add("worker-unit")
    for node in ("node-1", "node-2"):
        cluster.run(node, "systemctl", "kill", "--signal=KILL", "worker-unit")

    run = Run(cluster, "restart", "worker-unit", "--local").ends(3)

    assert run.verdict == ("refused", "peer-not-ready")
    assert cluster.journal().select("worker-unit", "stop", node="node-0", since=run.began) == []
    assert (
        "worker-unit.service is" in Run(cluster, "status", "--check", on="node-1").ends(3).json["complaint"]
    )


def test_a_unit_with_no_port_that_dies_costs_one_replica_and_its_journal_is_quoted(cluster):
    cluster.add("worker-unit")
    cluster.fault("worker-unit", dies_after=3)

    run = Run(cluster, "restart", "worker-unit", "--node", "node-1", "--node", "node-2").ends(1)

    assert run.starts("worker-unit") == {"node-1": 1}
    assert "is dying, as a test asked" in run.result["message"]
    assert run.result["down"] == {"worker-unit": ["node-1"]}


def test_a_masked_unit_is_refused_and_shown(cluster):
    cluster.add("nginx-unit")
    home = home_of(cluster, "nginx-unit")
    for node in set(cluster.nodes) - {home}:
        cluster.run(node, "systemctl", "mask", "nginx")

    run = Run(cluster, "drain", home, on=home).ends(3)

    assert run.verdict == ("refused", "not-installed")
    assert "systemctl unmask nginx.service" in run.result["message"]
    assert 3 in [Run(cluster, "status", "--check", on=node).ends(0, 3).code for node in cluster.nodes]


def test_a_proxy_whose_ports_are_closed_fails_the_check_on_its_node(cluster):
    cluster.add("haproxy-unit")
    cluster.run("node-1", "sed", "-i", "-E", r"s/bind \S*:80/bind 127.0.0.1:80/", CONFIGS["haproxy-unit"])
    cluster.run("node-1", "systemctl", "restart", "haproxy")

    assert "listens on no port" in Run(cluster, "status", "--check", on="node-1").ends(3).json["complaint"]


def test_a_drain_refuses_a_single_instance_that_is_enabled_at_boot(cluster):
    cluster.add("nginx-unit", "worker-unit")
    home = home_of(cluster, "nginx-unit")
    passive = other_than(cluster, home)
    cluster.run(passive, "systemctl", "enable", "nginx", "worker-unit")

    run = Run(cluster, "drain", passive, on=home).ends(3)

    assert run.verdict == ("refused", "enabled-at-boot")
    assert "systemctl disable nginx.service" in run.result["message"]
    cluster.run(passive, "systemctl", "disable", "nginx")
    assert Run(cluster, "drain", passive, on=home).ends()


def test_the_operators_shell_inside_the_filesystem_is_named_before_the_stop(cluster):
    cluster.add("nginx-unit")
    home = home_of(cluster, "nginx-unit")

    with HttpClient(cluster) as client:
        ran = cluster.run(home, "sh", "-c", f"cd /srv/www; pcmk-restart drain {home}; exit $?", check=False)

    assert ran.returncode == 3
    assert "/srv/www on" in ran.stderr
    assert client.report.failed == 0
    assert leftovers(cluster) == []


def test_a_stranger_that_would_make_the_unmount_fail_is_named(cluster):
    group = cluster.resource("nginx-unit")
    pair = '<nvpair id="gentle" name="force_unmount" value="false"/>'
    cluster.add(
        replace(group, xml=group.xml.replace("</instance_attributes>", f"{pair}</instance_attributes>", 1))
    )
    home = home_of(cluster, "nginx-unit")
    passive = other_than(cluster, home)
    assert Run(cluster, "drain", home, "--preflight", on=passive).ends()
    stranger = cluster.spawn(home, "sh", "-c", "cd /srv/www; exec sleep 100")

    run = Run(cluster, "drain", home, on=passive).ends(3)

    stranger.kill()
    assert run.verdict == ("refused", "filesystem-in-use")
    assert "sleep (process" in run.result["message"]


def test_a_reload_uses_the_units_own_command(cluster):
    cluster.add("worker-unit", "haproxy-unit")

    run = Run(cluster, "reload", "worker-unit", *QUICK).ends()

    assert [entry.action for entry in cluster.journal().select(phase="end", since=run.began)] == ["reload"]
    assert "has reloaded" in Run(cluster, "reload", "haproxy-unit", *QUICK).ends().result["message"]
    append(cluster, "node-0", CONFIGS["haproxy-unit"], "nonsense")
    assert Run(cluster, "reload", "haproxy-unit").ends(3).verdict == ("refused", "invalid-config")


def test_a_clone_of_units_rolls_with_no_warning_and_no_observer(cluster):
    cluster.add("worker-unit")
    cluster.set_observer(on=False)

    run = Run(cluster, "restart", "worker-unit", *QUICK).ends()

    assert run.result["notes"] == []
    assert run.starts("worker-unit") == EACH_ONCE


def upgrade(cluster, node, path):
    """As dpkg does it: a new file takes the name of the old."""
    cluster.run(node, "sh", "-ec", 'cp -p "$0" "$0.new"; mv "$0.new" "$0"', path)


def test_only_the_replicas_on_a_replaced_program_or_library_are_shown_and_rolled(cluster):
    cluster.add("haproxy-unit", "worker-unit", "pgsql-unit")
    upgrade(cluster, "node-1", "/usr/sbin/haproxy")
    home = home_of(cluster, "pgsql-unit")
    upgrade(cluster, home, cluster.run(home, "sh", "-c", "realpath /usr/lib/*/libxml2.so.2").stdout.strip())

    shown = cluster.run("node-1", "pcmk-restart", "status").stdout
    checked = Run(cluster, "status", "--check", on="node-1").ends(0).json["findings"]
    monitored = cluster.run("node-1", "pcmk-restart", "status", "--check", "--format=nagios", check=False)
    run = Run(cluster, "restart", "--all", "--old-binaries", *QUICK, on="node-2").ends()

    assert "haproxy-unit on node-1 still runs on the old /usr/sbin/haproxy" in shown
    assert ({each["kind"] for each in checked}, monitored.returncode) == ({"old-binaries"}, 1)
    rolled = {each["resource"]: {step["node"] for step in each["steps"]} for each in run.json["results"]}
    assert rolled == {"haproxy-unit": {"node-1"}, "pgsql-unit": {home}, "worker-unit": set(), "vip": set()}
    assert not Run(cluster, "restart", "--all", "--old-binaries").ends().json["changed"]


def test_the_setting_for_needrestart_spares_the_cluster_and_its_units_and_no_other(cluster):
    cluster.add("worker-unit", "pgsql-unit")
    ask = """our %nrconf = (override_rc => {}); do "/opt/checkout/examples/needrestart.conf" or die $@;
    print join " ", grep { my $unit = $_; !grep { $unit =~ $_ } keys %{$nrconf{override_rc}} } @ARGV"""
    names = (
        "corosync",
        "corosync-qdevice",
        "pacemaker",
        "pacemaker_remote",
        "worker-unit",
        "postgresql@15-main",
        "cron",
    )

    ran = cluster.run(
        home_of(cluster, "pgsql-unit"), "perl", "-e", ask, *(f"{name}.service" for name in names)
    )

    assert ran.stdout == "cron.service"
