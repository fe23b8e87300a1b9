"""Runs Pacemaker's command-line tools, and turns their failures into errors that name the cause."""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import ClusterError, InputError
from ..formats import documents
from ..reasons import Reason
from .machine import Machine

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

PATIENCE = 30.0  # seconds for one call to the cluster
PASSING = (Reason.NO_CLUSTER, Reason.TOOL_FAILED)  # what a DC election or a restarting daemon looks like
USAGE, NOT_CONNECTED, NOT_FOUND, NOT_QUORATE = 64, 102, 105, 106
_TROUBLE = {
    4: (
        Reason.NO_PRIVILEGES,
        "Pacemaker denied access. Run this as root, or as a member of the group haclient.",
    ),
    76: (
        Reason.OLD_TOOLS,
        "Pacemaker's tools here must be no older than the cluster, and on the same side of 3.0.1. "
        "Install the cluster's version.",
    ),
    78: (Reason.INVALID_CIB, "Pacemaker's tools here do not accept this CIB. Check it with: crm_verify -V"),
    124: (Reason.NO_CLUSTER, "Pacemaker does not answer. Check the cluster with: crm_mon -1"),
}


class Tools:
    def __init__(self, machine: Machine, trace: Callable[[str], None]) -> None:
        self.machine, self._trace = machine, trace

    def run(
        self,
        tool: str,
        *arguments: str,
        data: bytes = b"",
        ok: tuple[int, ...] = (),
        timeout: float = PATIENCE,
        **env: str,
    ) -> subprocess.CompletedProcess[bytes]:
        self._trace(" ".join((tool, *arguments))[:300])
        try:
            done = self.machine.run([tool, *arguments], timeout, data, env)
        except subprocess.TimeoutExpired:
            raise ClusterError(*_TROUBLE[124]) from None
        except OSError as error:
            raise ClusterError(
                Reason.MISSING_TOOL,
                f"Cannot run {tool} ({error.strerror}). Install Pacemaker's command-line tools: "
                "pacemaker-cli-utils on Debian, pacemaker-cli on RHEL.",
            ) from None
        if done.returncode in (0, *ok):
            return done
        if done.returncode == NOT_CONNECTED:
            from . import ipc

            raise ipc.diagnose()
        if done.returncode in _TROUBLE:
            raise ClusterError(*_TROUBLE[done.returncode])
        # What follows the first line, or a "<", may be a dump of the CIB.
        said = done.stderr.decode(errors="replace").strip().split("\n")[0].partition("<")[0][:200]
        raise ClusterError(Reason.TOOL_FAILED, f"{tool} failed with exit code {done.returncode}: {said}")


def parse_output(data: bytes, kind: documents.Kind, tool: str) -> Element:
    try:
        return documents.parse_xml(data, kind, f"The output of {tool}")
    except InputError as error:
        raise ClusterError(Reason.TOOL_FAILED, error.message) from None
