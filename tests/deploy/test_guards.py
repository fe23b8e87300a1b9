"""Which manifest a command reads, and what it takes from it for each resource."""

import json
import os
import subprocess

import pytest

from pcmk_restart.deploy import guards, manifest
from pcmk_restart.errors import InputError
from pcmk_restart.options import Options
from pcmk_restart.system import saved
from pcmk_restart.system.machine import Machine
from tests.files import pair, run

FILES = pair("bookworm-healthy")
PLAN = ("restart", "web-clone", "--json")
NOBODY = 65534


@pytest.fixture
def write(tmp_path):
    def write(*services, path=tmp_path / "services.yaml"):
        named = [{"name": f"service-{number}", **service} for number, service in enumerate(services)]
        path.write_text(json.dumps({"services": named}, indent=1))
        return path

    return write


@pytest.fixture
def options_of(write):
    """Returns the options that these services give to the resources of a saved cluster."""
    snapshot = saved.source(str(FILES[1]), str(FILES[3]), lambda event: None, Machine()).read()
    return lambda *services: guards.by_resource(snapshot, manifest.load(str(write(*services))))


@pytest.fixture
def default(tmp_path, monkeypatch):
    """The path of the default manifest, in a folder that only root can write to."""
    if os.geteuid() != 0:
        pytest.skip("only root can make a file that root owns")
    (folder := tmp_path / "etc").mkdir(mode=0o755)
    monkeypatch.setattr(guards, "DEFAULT_PATH", str(folder / "services.yaml"))
    return folder / "services.yaml"


@pytest.mark.parametrize("name", ["kv-bundle", "kv", "kv-bundle-1", "kv-bundle-podman-0"])
def test_any_name_of_a_resource_guards_the_whole_of_it(options_of, name):
    assert options_of({"resource": name, "timeout": 70}) == {"kv-bundle": Options(timeout=70)}


def test_what_only_apply_acts_on_is_not_passed_to_other_commands(options_of):
    service = {"resource": "web-clone", "force": True, "allow_collateral": True, "override": "cannot-ask"}
    assert options_of(service) == {"web-clone": Options()}


def test_services_of_one_resource_add_up_and_must_agree_on_its_guards(options_of):
    first = {"resource": "kv", "timeout": 70, "bundle": {"image": "one"}}
    second = {"resource": "kv-bundle", "health": ["ping"], "bundle": {"image": "another"}}

    assert options_of(first, second) == {"kv-bundle": Options(timeout=70, health=["ping"])}
    with pytest.raises(InputError, match="differ on `timeout`"):
        options_of(first, {**second, "timeout": 80})


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 1)])
def test_a_group_must_pass_the_checks_of_all_its_members(options_of, codes):
    members = [
        {"resource": name, "health": f"test 'a b' = \"a b\" && exit {code}", "timeout": timeout}
        for name, code, timeout in zip(("app-ip", "app-server"), codes, (70, 80))
    ]

    options = options_of(*members)["app-group"]

    assert (subprocess.run(options.health, timeout=30).returncode, options.timeout) == (max(codes), 80)


def test_only_apply_needs_the_files_and_the_resources_that_a_manifest_names(write):
    path = write({"resource": "web-clone", "config": "/no/such/folder"}, {"resource": "web-clon"})

    planned = run(*FILES, "--manifest", path, *PLAN)

    assert planned.verdict == (0, None)
    assert "names web-clon, which this cluster does not have" in planned.err
    assert run(*FILES, "apply", path, "--json").verdict == (2, "bad-manifest")


@pytest.mark.parametrize("command", [PLAN, ("status", "--json")])
def test_a_manifest_that_is_named_must_be_valid(write, tmp_path, command):
    for path in (tmp_path / "missing.yaml", write({"resource": "web-clone", "helth": "ping"})):
        ran = run(*FILES, "--manifest", path, *command)
        assert (ran.code, "bad-manifest" in ran.out, str(path) in ran.err) == (2, True, True)
    assert "empty" in run(*FILES, "--manifest", "", *command).err


def test_the_default_manifest_is_read_if_it_exists_and_none_is_named(default, write):
    assert guards.load(None) == ()

    write({"resource": "web-clone"}, path=default).chmod(0o644)

    assert [service.resource for service in guards.load(None)] == ["web-clone"]
    assert guards.load(str(write())) == guards.load(os.devnull) == ()


def link_into_open_folder(path):
    (folder := path.parent.parent / "open").mkdir()
    folder.chmod(0o777)
    path.symlink_to(path.rename(folder / path.name))


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda path: path.chmod(0o664), "chmod go-w"),
        (lambda path: path.chmod(0o646), "chmod go-w"),
        (lambda path: os.chown(path, NOBODY, 0), "chown root"),
        (lambda path: path.parent.chmod(0o777), "chmod go-w"),
        (lambda path: os.chown(path.parent, NOBODY, 0), "chown root"),
        (link_into_open_folder, "chmod go-w"),
        (lambda path: (path.unlink(), path.symlink_to("nowhere")), "cannot be followed"),
    ],
    ids=["group", "others", "owner", "open-folder", "folders-owner", "link", "dangling-link"],
)
def test_the_default_manifest_is_refused_unless_only_root_can_write_to_it(default, write, spoil, advice):
    write({"resource": "web-clone"}, path=default).chmod(0o644)
    spoil(default)

    ran = run(*FILES, *PLAN)

    assert ran.verdict == (2, "bad-manifest")
    assert advice in ran.err
    assert run(*FILES, "--manifest", write(), *PLAN).code == 0


def test_a_broken_default_manifest_does_not_keep_anybody_from_looking_or_cancelling(default, filed):
    default.write_text("services: [")
    filed.add("single")

    codes = [filed.run(*command).code for command in (["status"], ["history"], ["cancel", "single"])]

    assert codes == [0, 0, 0]
    assert filed.run("restart", "single").verdict == (2, "bad-manifest")
