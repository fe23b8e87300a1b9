"""Recognising HAProxy and nginx, and the command that tests the configuration of each."""

import pytest

from pcmk_restart.decide.checks import servers
from pcmk_restart.decide.checks.servers import Process, Program


def haproxy(line, pid=1, **more):
    return Process(pid, 0, Program.HAPROXY, tuple(line.split()), "/usr/sbin/haproxy", **more)


def nginx(line, pid=1, executable="/usr/sbin/nginx", **more):
    return Process(pid, 0, Program.NGINX, (f"nginx: master process {line}",), executable, **more)


@pytest.mark.parametrize(
    ("line", "test"),
    [
        ("haproxy -W -db -f /a.cfg", "-c -W -f /a.cfg"),
        ("haproxy -sf 7 -x sockpair@4 -Ws -f /a -f /b -p /run/pid -S /run/cli", "-c -W -f /a -f /b"),
        ("haproxy -L peer1 -C /etc/lb -f a.cfg", "-c -L peer1 -C /etc/lb -f /etc/lb/a.cfg"),
        ("haproxy -dr -- /a /b", "-c -dr -f /a -f /b"),
    ],
)
def test_haproxy_is_tested_on_its_own_files_with_no_option_that_stops_a_process(line, test):
    assert servers.of_process(haproxy(line)).argv == ("/usr/sbin/haproxy", *test.split())


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("nginx", ()),
        ("/usr/sbin/nginx -g daemon on; master_process on;", ("-g", "daemon on; master_process on;")),
        ("nginx -c /srv/my site.conf -g daemon off;", ("-c", "/srv/my site.conf", "-g", "daemon off;")),
    ],
)
def test_nginx_is_tested_with_the_options_in_its_title(line, options):
    upgraded = nginx(line, executable="/usr/sbin/nginx (deleted)")
    assert servers.of_process(upgraded).argv == ("/usr/sbin/nginx", "-t", *options)


@pytest.mark.parametrize(
    "master", [haproxy("haproxy -f a.cfg"), haproxy("haproxy"), nginx("nginx -c a.conf")]
)
def test_a_configuration_that_cannot_be_located_is_not_tested(master):
    assert servers.of_process(master) is None


def test_an_ocf_agents_service_is_tested_on_its_parameters():
    values = {"configfile": "/a.conf", "httpd": "/opt/nginx", "options": "-p /srv"}
    test = servers.of_agent("ocf:heartbeat:nginx", values)
    assert test.argv == ("/opt/nginx", "-t", "-p", "/srv", "-c", "/a.conf")
    assert servers.of_agent("ocf:heartbeat:haproxy", {}).files == ("/etc/haproxy/haproxy.cfg",)
    assert servers.of_agent("ocf:heartbeat:tomcat", {}) is None


def test_of_several_masters_only_the_resources_own_is_chosen():
    site = nginx("nginx -c /site.conf", 10, cgroup="0::/system.slice/nginx@site.service")
    other = nginx("nginx -c /other.conf", 20, cgroup="0::/system.slice/nginx.service")
    untrusted, worker = Process(30, 0, Program.NGINX), Process(11, 10, Program.NGINX)
    processes = [site, other, untrusted, worker, haproxy("haproxy -f /a", 40)]

    assert servers.master_of(processes, "systemd:nginx@site", {}) is site
    assert servers.master_of(processes, "systemd:nginx.service", {}) is other
    assert servers.master_of(processes, "ocf:heartbeat:nginx", {"configfile": "/other.conf"}) is other
    assert servers.master_of(processes, "systemd:nginx@third", {}) is None
    assert servers.master_of(processes, None, {}) is None
    assert servers.master_of([untrusted], None, {}) is None
    assert servers.workers(processes, site) == {11}


@pytest.mark.parametrize(
    ("target", "is_read"),
    [
        ("/etc/haproxy", True),
        ("/etc/haproxy/haproxy.cfg", True),
        ("/etc/haproxy/certificates", True),
        ("/var/lib/kolla/config_files/src", False),
        ("/etc/hosts", False),
    ],
)
def test_only_a_mounted_configuration_is_the_one_that_the_next_container_reads(target, is_read):
    test = servers.of_process(haproxy("haproxy -f /etc/haproxy/haproxy.cfg"))
    assert servers.reads_from_mounts(test, [target]) is is_read
