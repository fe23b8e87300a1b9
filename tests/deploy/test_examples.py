"""The manifests that we publish are valid, and say what their comments say."""

import re
from pathlib import Path

from pcmk_restart.deploy import manifest

ROOT = Path(__file__).parents[2]


def services_of(path):
    loaded = manifest.load(str(path), check_paths=False)
    return {service.resource: service for service in manifest.merge(loaded, str)}


def test_openstack_brings_up_the_database_before_its_clients():
    services = services_of(ROOT / "examples/openstack.yaml")
    assert [(resource, service.step) for resource, service in services.items()] == [
        ("galera-bundle", 2),
        ("rabbitmq-bundle", 2),
        ("redis-bundle", 2),
        ("haproxy-bundle", 2),
        ("ovn-dbs-bundle", 3),
        ("openstack-cinder-volume", 5),
        ("openstack-cinder-backup", 5),
        ("openstack-manila-share", 5),
    ]
    assert services["openstack-cinder-volume"].config == services["openstack-cinder-backup"].config
    assert services["galera-bundle"].options.timeout == 1800
    assert services["redis-bundle"].options.timeout == 600


def test_openstack_rolls_whatever_puppet_changes():
    for service in services_of(ROOT / "examples/openstack.yaml").values():
        (init,) = service.inits
        assert (init.roll, init.ok_exit_codes) == (True, (0, 2))
        assert init.command[-1].endswith(f"/{service.name}.pp")


def test_the_proxy_and_its_certificate_restart_as_one():
    services = services_of(ROOT / "examples/vip-proxy-database.yaml")
    assert list(services) == ["galera-bundle", "haproxy-bundle"]
    proxy = services["haproxy-bundle"]
    assert [source.path for source in proxy.config] == ["/etc/haproxy", "/etc/pki/haproxy"]
    assert [mount.absent for mount in proxy.bundle.mounts] == [False, False, True]


def test_the_sample_in_the_reference_is_valid(tmp_path):
    (sample,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/manifest.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "sample.yaml").write_text(sample)
    assert list(services_of(tmp_path / "sample.yaml")) == ["haproxy-bundle"]


def test_the_balancer_example_has_hooks_and_nothing_for_apply_to_do():
    (service,) = services_of(ROOT / "examples/galera-behind-haproxy.yaml").values()
    assert (service.given, service.config) == ({"before_each", "after_each"}, ())
