"""The recipes of the .deb and the RPM. tests/live/test_packages.py builds and installs them."""

import re
import sys

import click
import pytest

from lab import rootfs
from pcmk_restart.cli.commands import cli
from tests.packaging_support import CHECKOUT, run

PACKAGING = CHECKOUT / "packaging"


def libraries():
    """Returns the least version of each library that a host needs. It has podman's command line."""
    required = dict(re.match(r"([a-z]+)>=([0-9.]+)", line).groups() for line in rootfs.requirements())
    del required["podman"]
    return required


def test_the_deb_depends_on_the_libraries_that_the_wheel_does():
    control = (PACKAGING / "debian/control").read_text().replace("python3-yaml", "python3-pyyaml")
    assert dict(re.findall(r"python3-([a-z]+) \(>= ([0-9.]+)\)", control)) == libraries()


def test_the_rpm_bundles_the_libraries_that_it_does_not_require():
    bundled = re.findall(r"^([a-z]+)==", (PACKAGING / "rpm/bundled.txt").read_text(), re.MULTILINE)
    assert {*bundled, "lxml", "pyyaml"} == set(libraries())


def test_the_man_page_has_every_option_under_its_command():
    page = run(sys.executable, PACKAGING / "man_page.py", env={"PYTHONPATH": str(CHECKOUT)})
    sections = dict(re.findall(r"^\.S[SH] ([^\n]*)(.*?)(?=^\.S[SH] )", page.replace("\\-", "-"), re.M | re.S))

    for name, command in {"OPTIONS": cli, **cli.commands}.items():
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert option.opts[-1] in sections[name]
    assert "tripleo restart-bundle" in sections


@pytest.mark.parametrize("argument", ["--fast", "one two"])
def test_the_build_rejects_what_is_not_one_folder(argument):
    with pytest.raises(AssertionError, match="usage: packaging/build"):
        run(PACKAGING / "build", *argument.split())
