"""Runs Pacemaker's command-line tools, and turns their failures into errors that name the cause."""

from __future__ import annotations

import subprocess
from collections.abc import Callable

from ..errors import ClusterError, InputError
from ..formats import Element, documents, values
from ..reasons import Reason
from .machine import Machine

PATIENCE = 30.0  # The timeout of one call to the cluster, in seconds.
PASSING = (Reason.NO_CLUSTER, Reason.TOOL_FAILED)  # A DC election or a restarting daemon looks like these.

# Pacemaker's exit codes.
NO_PRIVILEGES = 4
USAGE = 64
PROTOCOL = 76
INVALID_CONFIGURATION = 78
NOT_CONNECTED = 102
OUTDATED = 103
NOT_FOUND = 105
NOT_QUORATE = 106
TIMED_OUT = 124

_ERRORS = {
    NO_PRIVILEGES: (
        Reason.NO_PRIVILEGES,
        "Pacemaker denied access. Run this as root, or as a member of the group haclient.",
    ),
    PROTOCOL: (
        Reason.OLD_TOOLS,
        "Pacemaker's tools here must be no older than the cluster, and on the same side of 3.0.1. "
        "Install the cluster's version.",
    ),
    INVALID_CONFIGURATION: (
        Reason.INVALID_CIB,
        "Pacemaker's tools here do not accept this CIB. Check it with: crm_verify -V",
    ),
    TIMED_OUT: (Reason.NO_CLUSTER, "Pacemaker does not answer. Check the cluster with: crm_mon -1"),
}


class Tools:
    def __init__(self, machine: Machine, trace: Callable[[str], None]) -> None:
        self.machine = machine
        self._trace = trace
        self._feature_set: str | None = None

    def run(
        self,
        tool: str,
        *arguments: str,
        data: bytes = b"",
        ok: tuple[int, ...] = (),
        timeout: float = PATIENCE,
        **env: str,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a tool and return its result. Raise ClusterError unless it exits with 0 or a code in `ok`."""
        self._trace(" ".join((tool, *arguments))[:300])
        try:
            done = self.machine.run([tool, *arguments], timeout, data, env)
        except subprocess.TimeoutExpired:
            raise ClusterError(*_ERRORS[TIMED_OUT]) from None
        except OSError as error:
            raise ClusterError(
                Reason.MISSING_TOOL,
                f"Cannot run {tool} ({error.strerror}). Install Pacemaker's command-line tools: "
                "pacemaker-cli-utils on Debian, pacemaker-cli on RHEL.",
            ) from None
        if done.returncode not in (0, *ok):
            raise _error_of(tool, done)
        return done

    def require_feature_set(self, cib: Element) -> None:
        """Raise ClusterError if these tools are older than the cluster that this CIB comes from.

        Pacemaker objects only to a write. Until then, old tools misread the CIB without a word: 2.1.5 takes
        every node of a cluster on 2.1.7 for unclean.
        """
        if self._feature_set is None:
            empty = parse_output(self.run("cibadmin", "--empty").stdout, "cib", "cibadmin")
            self._feature_set = empty.get("crm_feature_set", "")
        needed = cib.get("crm_feature_set", "")
        if values.version(self._feature_set) < values.version(needed):
            raise ClusterError(
                Reason.OLD_TOOLS,
                f"Pacemaker's tools here are older than the cluster, and would misread it: their feature set "
                f"is {self._feature_set}, and the cluster's is {needed}. Install the cluster's version of "
                "the tools, or build the sidecar image on a newer base.",
            )

    def forget_version(self) -> None:
        """Have the tools asked for their version again, since they may have been upgraded."""
        self._feature_set = None


def _error_of(tool: str, done: subprocess.CompletedProcess[bytes]) -> ClusterError:
    if done.returncode == NOT_CONNECTED:
        from . import ipc  # Its imports would slow every start.

        return ipc.diagnose()
    if done.returncode in _ERRORS:
        return ClusterError(*_ERRORS[done.returncode])
    # What follows the first line, or a "<", may be a dump of the CIB with its passwords.
    first_line = done.stderr.decode(errors="replace").strip().partition("\n")[0]
    cause = first_line.partition("<")[0][:200]
    return ClusterError(Reason.TOOL_FAILED, f"{tool} failed with exit code {done.returncode}: {cause}")


def parse_output(data: bytes, kind: documents.Kind, tool: str) -> Element:
    """Return the XML that a tool printed. Raise ClusterError if it is not a document of this kind."""
    try:
        return documents.parse_xml(data, kind, f"The output of {tool}")
    except InputError as error:
        raise ClusterError(Reason.TOOL_FAILED, error.message) from None
