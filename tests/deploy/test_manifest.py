"""A manifest means what it says, or is refused with the file, the line and the cause."""

import io
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from pcmk_restart.deploy import manifest
from pcmk_restart.deploy.manifest import BundleSpec, Init, Mount, Service
from pcmk_restart.errors import InputError
from pcmk_restart.formats import yamltree
from pcmk_restart.options import Options
from pcmk_restart.system.confighash import ConfigSource

HEAD = "services:\n  - name: db\n    resource: galera\n"
FULL = """\
services:
  - name: proxy
    resource: haproxy-bundle
    step: 2
    config: [etc]
    ignore: ["*.bak"]
    init:
      command: [puppet, apply, é.pp]
      ok_exit_codes: [0, 2]
      timeout: 90
    bundle:
      image: registry.example/haproxy:2
      options: --user=root
      mounts:
        - {source: /a, target: /b, options: ro}
        - {target: /c, state: absent}
    health: [check]
    after: [[systemctl, reload, keepalived]]
    strategy: rolling
    primary: skip
    timeout: 600
    min_healthy: 0
    max_unavailable: 2
    allow_collateral: true
    force: false
"""

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.fixture(params=["libyaml", "python"])
def load(request, tmp_path, monkeypatch):
    """PyYAML is installed with or without libyaml, so each test runs on both parsers."""
    if request.param == "python":
        monkeypatch.setattr(yamltree, "_LOADER", yaml.SafeLoader)
    monkeypatch.chdir(tmp_path)

    def load(data, **keywords):
        Path("m.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
        return manifest.load("m.yaml", **keywords)

    return load


def refusal(function, *arguments):
    with pytest.raises(InputError) as caught:
        function(*arguments)
    assert caught.value.reason == "bad-manifest"
    return caught.value.message


def test_every_key_is_read(load, tmp_path):
    options = Options("rolling", "skip", 2, ("check",), min_healthy=0, timeout=600, allow_collateral=True)
    mounts = Mount("/a", "/b", "ro", absent=False), Mount(None, "/c", None, absent=True)
    assert load(FULL) == (
        Service(
            name="proxy",
            resource="haproxy-bundle",
            step=2,
            config=(ConfigSource(str(tmp_path / "etc"), ("*.bak",)),),
            inits=(Init(("puppet", "apply", "é.pp"), (0, 2), roll=False, timeout=90),),
            bundle=BundleSpec("registry.example/haproxy:2", "--user=root", mounts),
            after=(("systemctl", "reload", "keepalived"),),
            options=options,
            given=frozenset(vars(options)) - {"check", "before_each", "after_each", "override"},
            where="m.yaml:2",
        ),
    )


def test_only_name_and_resource_are_required(load):
    assert load(HEAD) == (Service("db", "galera", 0, (), (), None, (), Options(), frozenset(), "m.yaml:2"),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(FULL.replace("\n", "\r\n").encode(encoding)) == load(FULL)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("force: yes", "force: true"),
        ("force: 'On'", "force: true"),
        ("timeout: 10m", "timeout: 600"),
        ("step: '010'", "step: 10"),
        ("primary: In_Place", "primary: in-place"),
        ("config: .", "config: [./, .]"),
        ("health: a | b", "health: [sh, -c, a | b]"),
        ("health: [chmod, 0644, no, null, 1:30]", "health: [chmod, '0644', 'no', 'null', '1:30']"),
        ("init: [a]", "init: {command: [a], ok_exit_codes: 0, roll: no, timeout: 1h}"),
        ("after: a b", "after: [[sh, -c, a b]]"),
        ("after: [a b, c]", "after: [[sh, -c, a b], [sh, -c, c]]"),
        ("bundle:\n      options: >\n        -a\n        -b\n", "bundle: {options: -a -b}"),
        ("step: 1\n---\n", "step: 1"),
    ],
)
def test_other_spellings_mean_the_same(load, written, plain):
    assert load(f"{HEAD}    {written}") == load(f"{HEAD}    {plain}")


def test_own_keys_win_over_merged_ones_and_earlier_over_later(load):
    anchors = "x-a: &a {step: 1, timeout: 1}\nx-b: &b {step: 2, timeout: 2, force: on}\n"
    (service,) = load(f"{anchors}{HEAD}    step: 3\n    <<: [*a, *b]")
    assert (service.step, service.options) == (3, Options(timeout=1, force=True))


def test_paths_are_relative_to_the_manifest(tmp_path):
    (tmp_path / "m.yaml").write_text(f"{HEAD}    config: m.yaml")
    assert manifest.load(str(tmp_path / "m.yaml"))[0].config == (ConfigSource(str(tmp_path / "m.yaml")),)


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{HEAD}    config: .".encode())))
    (service,) = manifest.load("-")
    assert (service.where, service.config[0].path) == ("standard input:2", str(Path.cwd()))


def test_a_path_may_be_missing_only_if_init_may_create_it(load):
    text = f"{HEAD}    config:\n      - .\n      - missing\n"
    assert re.match(r"m\.yaml:6: .*/missing", refusal(load, text))
    assert load(text + "    init: create")[0].config == load(text, check_paths=False)[0].config


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("min-healthy: 5", "did you mean `min_healthy`?"),
        ("init: {command: a, Rol: yes}", "did you mean `roll`?"),
        ("zzz: 1", "the keys here are name, resource"),
        ("name: again", "duplicate key `name`, first at m.yaml:2"),
        ("config:", "has no value"),
        ("config: [[a]]", "must be text, but is a list"),
        ("config: ''", "is blank"),
        ("config: /dev/null", "Not a file or a folder"),
        ("step: 1.5", "whole number"),
        ("step: yes", "whole number"),
        ("max_unavailable: 0", "from 1 to"),
        ("timeout: 1:30", "duration"),
        ("timeout: 9999h", "up to 30 days"),
        ("timeout: 0", "more than 0"),
        ("force: maybe", "true or false"),
        ("override: [no-quorum]", "must be cannot-ask or definition-failed"),
        ("primary: first", "switchover or in-place or skip"),
        ("strategy: all-at-once", "only this node's replica"),
        ("health: true", "must be a command"),
        ("health: []", "is empty"),
        ("health: [a, {b: c}]", "one argument"),
        ("health: [curl -f url]", "commas between the arguments"),
        ('health: "a\\0"', "no command can be given"),
        ("health: ! grep down", "quote text that starts with !"),
        ("after: [systemctl, reload, x]", "one command or several"),
        ("init: {roll: yes}", "has no `command`"),
        ("init: {command: a, ok_exit_codes: []}", "could never succeed"),
        ("init: {command: a, ok_exit_codes: [256]}", "from 0 to 255"),
        ("<<: {init: {command: a, roll: yes}, bundle: {image: b}}", "both own the definition"),
        ("<<: defaults", "must be a mapping"),
        ("bundle: {image: 1.10}", "but is a number"),
        ('bundle: {options: "a\\x01"}', "U+0001"),
        ('bundle: {options: "a\\uffff"}', "U+FFFF"),
        ("bundle: {mounts: [{target: /a}]}", "has no `source`"),
        ("bundle: {mounts: [{source: /a, target: a}]}", "absolute"),
        ("bundle: {mounts: [{source: /a, target: /a}, {source: /b, target: /a/}]}", "repeats the target"),
        ("ignore: [*.bak]", "quote text that starts with *"),
        ("ignore: *nowhere", "exactly one anchor"),
        ("ignore: [&twice a, &twice b]", "exactly one anchor"),
        ("ignore: &loop [*loop]", "check brackets and aliases"),
        ("step: {{ step }}", "quote text that starts with {"),
        ("step: !!python/name:os.getpid ''", "tags are not read"),
        ("step: \x1b", "U+001B"),
        ("config: [a,\n", "not valid YAML"),
        ("config: " + "[" * 50 + "]" * 50, "32 levels"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_in_a_service_names_its_line_and_cause(load, line, cause):
    message = refusal(load, f"{HEAD}    {line}")
    assert message.startswith("m.yaml:4: ")
    assert cause in message


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("# nothing\n", 1, "is empty"),
        ("- name: db\n", 1, "keys such as `services`"),
        ("\nservice: []\n", 2, "did you mean `services`?"),
        ("services:\n  db: {resource: galera}\n", 1, "must be a list"),
        ("services:\n  - name: db\n", 2, "has no `resource`"),
        (HEAD + "\tstep: 1\n", 4, "a tab"),
        (HEAD + "    step:\xa01\n    force: no\n", 4, "no-break space"),
        (HEAD.replace("name: ", "name:\xa0"), 2, "no-break space"),
        (f"```yaml\n{HEAD}```\n", 1, "Markdown fence"),
        (HEAD + "  - {name: db, resource: other}\n", 4, "taken at m.yaml:2"),
        (HEAD + "---\n" + HEAD, 5, "second YAML document"),
        (HEAD.encode() + b"# caf\xe9\n", 4, "not UTF-8 text"),
        (HEAD.encode("utf-16-le"), 1, "not UTF-8 text"),
        ("#" * (manifest.MAX_BYTES + 1), 1, "limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_in_the_file_names_its_line_and_cause(load, text, line, cause):
    message = refusal(load, text)
    assert message.startswith(f"m.yaml:{line}: ")
    assert cause in message


def test_a_missing_manifest_is_named(tmp_path):
    assert "the manifest does not exist" in refusal(manifest.load, str(tmp_path / "m.yaml"))


def test_aliases_cannot_multiply_without_bound(load):
    doubling = "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    assert "aliases expanded" in refusal(load, f"x-0: &a0 a\n{doubling}{HEAD}")


def test_nesting_that_would_crash_libyaml_is_refused(load):
    assert "32 levels" in refusal(load, "- " * 500_000)


def test_a_password_taken_for_an_alias_is_not_quoted(load):
    assert "hunter2" not in refusal(load, f"{HEAD}    health: [login, *hunter2]")


@pytest.fixture
def merge(load):
    """Services s0, s1... from line 2 on. Their resource is `galera` unless they say otherwise."""

    def merge(*bodies):
        lines = (f"- {{<<: {{resource: galera}}, name: s{n}, {body}}}\n" for n, body in enumerate(bodies))
        services = load("services:\n" + "".join(lines), check_paths=False)
        return manifest.merge(services, lambda name: "galera-bundle" if name == "galera" else name)

    return merge


def test_services_of_one_resource_become_one(merge):
    (merged,) = merge(
        "step: 3, config: [/a, /b], after: [[x], [y]], timeout: 10m, bundle: {image: i}, init: [p]",
        "step: 2, config: /a, after: [[x]], timeout: 600, force: yes, init: [p]",
        "step: 2, resource: galera-bundle, init: [q], bundle: {mounts: {source: /s, target: /t}}",
    )
    assert merged == Service(
        name="s1, s2, s0",
        resource="galera-bundle",
        step=2,
        config=(ConfigSource("/a"), ConfigSource("/b")),
        inits=(Init(("p",)), Init(("q",))),
        bundle=BundleSpec("i", None, (Mount("/s", "/t"),)),
        after=(("x",), ("y",)),
        options=Options(timeout=600, force=True),
        given=frozenset({"timeout", "force"}),
        where="m.yaml:3",
    )


def test_the_overrides_of_one_resource_add_up(merge):
    (merged,) = merge("override: cannot-ask", "override: [definition-failed, cannot-ask]")
    assert merged.options.override == ("cannot-ask", "definition-failed")


def test_services_are_ordered_by_step_and_then_as_written(merge):
    merged = merge("resource: z, step: 10", "resource: y, step: 2", "resource: x, step: 2", "")
    assert [service.resource for service in merged] == ["galera", "y", "x", "z"]


def test_two_resources_that_share_a_folder_both_watch_it(merge):
    volume, backup = merge("resource: volume, config: /cinder", "resource: backup, config: /cinder")
    assert volume.config == backup.config == (ConfigSource("/cinder"),)


@pytest.mark.parametrize(
    ("one", "other", "setting"),
    [
        ("primary: switchover", "primary: skip", "`primary`"),
        ("health: a", "health: b", "`health`"),
        ("bundle: {image: a}", "bundle: {image: b}", "`bundle.image`"),
        ("bundle: {options: ''}", "bundle: {options: b}", "`bundle.options`"),
        ("bundle: {mounts: {source: /a, target: /t}}", "bundle: {mounts: {target: /t, state: absent}}", "/t"),
        ("bundle: {image: a}", "init: {command: a, roll: yes}", "owns the definition"),
        ("init: a", "init: {command: a, ok_exit_codes: 2}", "same `init` command"),
        ("step: 1", "step: 2, init: a", "too early"),
    ],
)
def test_settings_that_conflict_name_both_places(merge, one, other, setting):
    message = refusal(merge, one, other)
    assert message.startswith("m.yaml:3: ")
    assert "m.yaml:2" in message
    assert setting in message


def check_result_or_own_error(folder, data):
    path = folder / "any.yaml"
    path.write_bytes(data)
    try:
        for service in manifest.load(str(path)):
            (twice,) = manifest.merge([service, service], str)
            assert replace(twice, name=service.name) == service
    except InputError as error:
        assert error.reason == "bad-manifest"
        assert re.match(rf"{re.escape(str(path))}:[1-9][0-9]*: ", error.message)
        assert error.message.isprintable()


@seeded
@given(
    st.integers(0, len(FULL)),
    st.integers(0, 30),
    st.binary(max_size=8) | st.text("[]{}:,-?&*!|>'\"%#<\\\t\r\n\x85 aU0", max_size=8).map(str.encode),
)
def test_any_damage_gives_services_or_our_own_error(tmp_path_factory, at, lost, noise):
    data = FULL.encode()
    check_result_or_own_error(tmp_path_factory.getbasetemp(), data[:at] + noise + data[at + lost :])


KEYS = st.sampled_from(sorted(set(re.findall(r"(\w+):\s", FULL)) | {"roll"}))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("/"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.long
@seeded
@given(KEYS, VALUES)
def test_any_value_under_any_key_gives_services_or_our_own_error(tmp_path_factory, key, value):
    document = yaml.safe_load(FULL)
    (service,) = document["services"]
    places = document, service, service["init"], service["bundle"], service["bundle"]["mounts"][0]
    for place in [place for place in places if key in place] or [service["init"]]:
        place[key] = value
    check_result_or_own_error(tmp_path_factory.getbasetemp(), yaml.safe_dump(document).encode())
