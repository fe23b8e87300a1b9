"""A private attribute comes back as it was put, however Pacemaker prints it."""

import subprocess

import pytest

from pcmk_restart.system import attributes


class Attrd:
    def __init__(self, printed):
        self.printed, self.value = printed, ""

    def run(self, *argv, **_):
        if argv[-1].startswith("--update="):
            self.value = argv[-1].removeprefix("--update=")
        line = f'name="n" host="node-0" value="{self.printed(self.value)}"\n'
        return subprocess.CompletedProcess(argv, 0, line.encode(), b"")


@pytest.mark.parametrize("printed", [str, lambda value: value.replace('"', r"\"")], ids=["2.1", "3.0"])
@pytest.mark.parametrize("value", ['{"format":1,"asked":[]}', '{"a":"say \\"100%41\\"\\n"}', "é\t\n'"])
def test_a_value_comes_back_as_it_was_put(printed, value):
    attrd = Attrd(printed)
    attributes.put(attrd, "n", "node-0", value)

    assert attributes.get(attrd, "n", "node-0") == value
