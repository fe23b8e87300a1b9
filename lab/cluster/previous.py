"""The previous release of pcmk-restart, taken from git, for running beside the checkout's."""

from __future__ import annotations

import tempfile
from pathlib import Path

from lab.cluster.node import Node
from lab.host import CHECKOUT, LabError, call

COMMIT = "d88e14a"
COMMAND = f"pcmk-restart-{COMMIT}"
HOME = f"/opt/{COMMAND}"
LAUNCHER = f"""\
#!/opt/venv/bin/python
import sys

sys.path[0] = "{HOME}"

from pcmk_restart.cli import main

sys.exit(main())
"""


def archive() -> bytes:
    """Its package, as a tar file."""
    git = ("git", "-c", f"safe.directory={CHECKOUT}", "-C", CHECKOUT)  # Root reads somebody else's checkout.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "release.tar")
        try:
            call(*git, "archive", "--output", file, COMMIT, "pcmk_restart")
        except LabError as error:
            raise LabError(f"release {COMMIT} takes a git clone with its history: {error}") from None
        return file.read_bytes()


def install(node: Node, tar: bytes) -> None:
    node.path(HOME).mkdir(exist_ok=True)
    node.path("/run/release.tar").write_bytes(tar)
    node.run("tar", "--extract", "--file", "/run/release.tar", "--directory", HOME)
    launcher = node.path(f"/usr/local/bin/{COMMAND}")
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
