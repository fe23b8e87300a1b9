"""The public Python API, and its page in the manual."""

import dataclasses
import doctest
import inspect
import re
from pathlib import Path

import pytest

from pcmk_restart import api

CHECKOUT = Path(__file__).parent.parent
PAGE = CHECKOUT / "docs/python-api.md"
HEALTHY = str(CHECKOUT / "fixtures/cib/healthy.cib.xml")


@pytest.fixture
def cluster(tools):
    return api.Cluster(HEALTHY)


def test_the_manuals_examples_print_what_it_shows(tools, monkeypatch):
    monkeypatch.chdir(CHECKOUT)
    ran = doctest.testfile(str(PAGE), module_relative=False)
    assert ran.attempted
    assert not ran.failed


@pytest.mark.parametrize("name", api.__all__)
def test_every_public_name_is_in_the_manual(name):
    public = getattr(api, name)
    names = {name, *(each for each in vars(public) if not each.startswith("_"))}
    if dataclasses.is_dataclass(public):
        names |= {field.name for field in dataclasses.fields(public)}
    names -= {"kind", "ended", "over", "overrides"}  # the engine's typed views of these values
    assert names <= set(re.findall(r"`(\w+)[`(]", PAGE.read_text()))


def test_the_manual_lists_exactly_the_keywords_of_each_method():
    rows = re.findall(r"^\| `(\w+)\(.*\)` \| (.*) \|$", PAGE.read_text(), re.MULTILINE)
    documented = {name: re.findall(r"`(\w+)`", cell.partition(".")[0]) for name, cell in rows}
    assert documented == {
        name: [p.name for p in inspect.signature(method).parameters.values() if p.kind == p.KEYWORD_ONLY]
        for name, method in vars(api.Cluster).items()
        if not name.startswith("_")
    }


def test_a_report_is_what_the_command_prints(cluster, cli):
    printed = cli("--cib", HEALTHY, "restart", "--json", "kv-bundle").json
    assert cluster.restart("kv-bundle").to_json() == printed


def test_it_prints_nothing(cluster, capfd, tmp_path):
    (tmp_path / "manifest.yaml").write_text("services: [{name: mq, resource: mq-bundle}]")
    assert cluster.restart("galera").results[0].steps  # a name that the command line would remark on
    assert cluster.apply(str(tmp_path / "manifest.yaml")).exit_code == 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cluster: cluster.restart(),
        lambda cluster: cluster.restart("mq-bundle", nodes=["controller-0"], local=True),
        lambda cluster: cluster.restart("mq-bundle", config_hash=""),
        lambda cluster: cluster.wait("mq-bundle", role="Promoted"),
        lambda cluster: cluster.recover(),
        lambda cluster: api.Options(strategy="fast"),
        lambda cluster: api.Options(max_unavailable=0),
        lambda cluster: api.Options(health="curl localhost"),
        lambda cluster: api.Options(timeout=0),
        lambda cluster: api.Options(min_healthy=-1),
        lambda cluster: cluster.restart(["galera", "volume"]),
        lambda cluster: cluster.restart("galera", nodes="controller-0"),
        lambda cluster: cluster.restart("galera", if_changed="etc"),
    ],
)
def test_misuse_raises_an_input_error(cluster, misuse):
    with pytest.raises(api.InputError) as raised:
        misuse(cluster)
    assert raised.value.reason == "bad-usage"
