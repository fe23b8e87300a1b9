"""The only place that runs Pacemaker's tools, on the live cluster or on a copy of a CIB."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from lxml import etree

from .. import bundle, cib
from ..errors import ClusterError, InputError
from ..formats import crm_mon, documents
from ..model.snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_PATIENCE = 30.0  # seconds for one call to the cluster
_OFFLINE_PATIENCE = 600.0  # the scheduler needs minutes for thousands of resources
_USAGE, _NOT_CONNECTED, _NOT_FOUND = 64, 102, 105
_TROUBLE = {
    4: ("no-privileges", "Pacemaker denied access. Run this as root, or as a member of the group haclient."),
    76: ("old-tools", "Pacemaker's tools here are older than the cluster. Install the cluster's version."),
    78: ("invalid-cib", "Pacemaker's tools here do not accept this CIB. Check it with: crm_verify -V"),
    124: ("no-cluster", "Pacemaker does not answer. Check the cluster with: crm_mon -1"),
}
_NEW_MEMBERSHIP = 2.0  # seconds: Corosync needs longer to form one, and the CIB less to learn of it


class Pacemaker:
    """The cluster that this machine belongs to."""

    live = True

    def __init__(self, trace: Callable[[str], None] = lambda call: None) -> None:
        self._trace = trace
        self._last: tuple[bytes, Snapshot] | None = None

    def look(self) -> Snapshot:
        """The same object as last time if nothing has changed."""
        for name in ("CIB_file", "CIB_shadow"):
            if os.environ.get(name):
                raise InputError("bad-usage", f"{name} is set. Unset it for the live cluster, or use --cib.")
        data = self._run("cibadmin", "--query").stdout
        if not self._last or self._last[0] != data:
            root = _parse_output(data, "cib", "cibadmin")
            self._last = data, snapshot_of(root, self._status_of(data))
        return self._last[1]

    def write(self, condition: str, fragment: Element, timeout: float = _PATIENCE) -> bool:
        """Merge the fragment into the configuration, atomically, if the condition on <cib> holds."""
        return self._change(timeout, "--modify", "--xpath", _where(condition), "--xml-pipe", xml=fragment)

    def delete(self, condition: str, xpaths: Iterable[str], timeout: float = _PATIENCE) -> None:
        """Likewise, except that only a new look tells whether the condition held."""
        union = " | ".join(f"{_where(condition)}/{xpath}" for xpath in xpaths)
        self._change(timeout, "--delete-all", "--force", "--xpath", union)

    def replace(self, condition: str, xpath: str, element: Element) -> None:
        self._change(
            _PATIENCE, "--replace", "--xpath", f"{_where(condition)}/{xpath}", "--xml-pipe", xml=element
        )

    def cleanup(self, resource: str, node: str) -> None:
        self._run("crm_resource", "--cleanup", f"--resource={resource}", f"--node={node}")

    def refresh(self, unit: str, node: str) -> None:
        """Without --force, the whole bundle would be probed again."""
        self._run("crm_resource", "--refresh", "--force", f"--resource={unit}", f"--node={node}")

    def is_idle(self, dc: str) -> bool:
        """Whether the DC has nothing left to do. False if it cannot be asked."""
        try:
            done = self._run("crmadmin", f"--status={dc}", timeout=3)
        except ClusterError:
            return False
        return b"S_IDLE" in done.stdout + done.stderr

    def node_name(self) -> str | None:
        try:
            return self._run("crm_node", "--name", timeout=5).stdout.decode(errors="replace").strip()
        except ClusterError:
            return None

    def simulate(self, root: Element, *, execute: bool = False) -> tuple[Element, Element | None]:
        """The transition graph for a CIB, and if asked for, the CIB after that transition."""
        with tempfile.TemporaryDirectory(prefix="pcmk-restart-") as folder:
            source, graph, result = (
                os.path.join(folder, name) for name in ("in.xml", "graph.xml", "out.xml")
            )
            _save(source, etree.tostring(root))
            mode = ("--simulate", f"--save-output={result}") if execute else ("--run",)
            arguments = ("--quiet", f"--xml-file={source}", f"--save-graph={graph}", *mode)
            # crm_simulate makes a copy of its own, passwords included, wherever CIB_shadow_dir says.
            self._run("crm_simulate", *arguments, timeout=_OFFLINE_PATIENCE, CIB_shadow_dir=folder)
            parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
            return etree.parse(graph, parser).getroot(), etree.parse(
                result, parser
            ).getroot() if execute else None

    def _change(self, timeout: float, *arguments: str, xml: Element | None = None) -> bool:
        # On a node that has been cut off, Corosync holds a write back, and delivers it in the new partition
        # just before the CIB learns that quorum is gone. So let a change of nothing take that wait instead.
        began = time.monotonic()
        self._run("cibadmin", "--delete", "--xpath", "/cib/nothing", ok=(_NOT_FOUND,), timeout=timeout)
        if time.monotonic() - began > _NEW_MEMBERSHIP:
            time.sleep(_NEW_MEMBERSHIP)
        data = b"" if xml is None else etree.tostring(xml)
        return not self._run("cibadmin", *arguments, data=data, ok=(_NOT_FOUND,), timeout=timeout).returncode

    def _status_of(self, data: bytes) -> Element:
        """crm_mon's view of this very CIB. Asking the cluster a second time would show a later one."""
        with tempfile.TemporaryDirectory(prefix="pcmk-restart-") as folder:
            path = os.path.join(folder, "cib.xml")
            _save(path, data)
            for style in ("--output-as=xml", "--as-xml"):  # the second for Pacemaker before 2.0.3
                done = self._run(
                    "crm_mon", style, "--inactive", ok=(_USAGE,), timeout=_OFFLINE_PATIENCE, CIB_file=path
                )
                if done.returncode == 0:
                    break
        return _parse_output(done.stdout, "crm_mon", "crm_mon")

    def _run(
        self,
        tool: str,
        *arguments: str,
        data: bytes = b"",
        ok: tuple[int, ...] = (),
        timeout: float = _PATIENCE,
        **extra: str,
    ) -> subprocess.CompletedProcess[bytes]:
        # cron and certificate hooks have no sbin on their PATH.
        env = {
            **os.environ,
            "LC_ALL": "C",
            "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin",
            **extra,
        }
        self._trace(" ".join((tool, *arguments))[:300])
        try:
            done = subprocess.run(
                [tool, *arguments], input=data, capture_output=True, env=env, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            raise ClusterError(*_TROUBLE[124]) from None
        except OSError as error:
            raise ClusterError(
                "missing-tool",
                f"Cannot run {tool} ({error.strerror}). Install Pacemaker's command-line tools: "
                "pacemaker-cli-utils on Debian, pacemaker-cli on RHEL.",
            ) from None
        if done.returncode in (0, *ok):
            return done
        if done.returncode == _NOT_CONNECTED:
            from . import ipc

            raise ipc.diagnose()
        if done.returncode in _TROUBLE:
            raise ClusterError(*_TROUBLE[done.returncode])
        # What follows the first line, or a "<", may be a dump of the CIB.
        said = done.stderr.decode(errors="replace").strip().split("\n")[0].partition("<")[0][:200]
        raise ClusterError("tool-failed", f"{tool} failed with exit code {done.returncode}: {said}")


def unchanged_since(snapshot: Snapshot) -> str:
    """The condition that nobody has changed the configuration since this look."""
    assert snapshot.cib
    return "@admin_epoch='{}' and @epoch='{}'".format(*snapshot.cib.version)


def _where(condition: str) -> str:
    # Without quorum a node still accepts writes, and its copy may then replace the cluster's when it rejoins.
    return f"/cib[(@have-quorum='1' or @have-quorum='true') and {condition}]/configuration"


def snapshot_of(root: Element | None, status: Element) -> Snapshot:
    parsed = None if root is None else cib.parse(root, time.time())
    return bundle.join(crm_mon.parse(status, parsed.resources if parsed else None), parsed)


def _parse_output(data: bytes, kind: documents.Kind, tool: str) -> Element:
    try:
        return documents.parse_xml(data, kind, f"The output of {tool}")
    except InputError as error:
        raise ClusterError("tool-failed", error.message) from None


def _save(path: str, data: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
