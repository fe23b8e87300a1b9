"""Installs the observer's resource agent, for an installation by pip. The packages bring it with them."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from ..errors import Error
from ..reasons import Reason
from . import launcher

_PACKAGED = "/usr/bin/pcmk-restart"  # what the agent runs as it is shipped


def install() -> tuple[Path, bool]:
    """Install the agent, so that it runs this installation. Return its path, and whether that changed it."""
    path = Path(os.environ.get("OCF_ROOT", "/usr/lib/ocf"), "resource.d", launcher.PROVIDER, launcher.TYPE)
    script = Path(__file__).with_name("agent").read_text().replace(_PACKAGED, shlex.join(_own_command()))
    new = path.with_name(f".{path.name}.new")
    try:
        if path.is_file() and path.read_text() == script and os.access(path, os.X_OK):
            return path, False
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        new.write_text(script)
        new.chmod(0o755)
        new.replace(path)  # a probe may be reading the old one
    except OSError as error:
        reason = Reason.NO_PRIVILEGES if isinstance(error, PermissionError) else Reason.BAD_PATH
        raise Error(reason, f"Cannot write {path} ({error.strerror}). Run this as root.") from None
    return path, True


def _own_command() -> list[str]:
    program = os.path.abspath(sys.argv[0])
    if os.path.basename(program) == "pcmk-restart" and os.access(program, os.X_OK):
        return [program]
    return [sys.executable, "-I", "-m", "pcmk_restart"]
