"""The live cluster: reading its CIB, and the few calls that change it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from subprocess import CompletedProcess

from lxml import etree

from ..agents.base import ELECTED_SCORE
from ..errors import ClusterError, InputError
from ..formats import Element, rules
from ..model import edits, names
from ..model.edits import Call
from ..model.snapshot import Snapshot
from ..reasons import Reason
from .scheduler import Scheduler
from .tools import NOT_FOUND, NOT_QUORATE, OUTDATED, PATIENCE, Tools, parse_output

_PATCH_TRIES = 10  # any change of the status section makes a patch too old
_CALLS = {
    "cleanup": ("crm_resource", "--cleanup", "--resource={}"),
    # Without --force, the whole bundle is probed.
    "refresh": ("crm_resource", "--refresh", "--force", "--resource={}"),
    # What a failed start leaves: the resource stays off the node until it is cleaned up.
    "bar": ("crm_attribute", "--name=fail-count-{}#start_0", "--lifetime=reboot", "--update=INFINITY"),
    "score": ("crm_attribute", "--name=master-{}", "--lifetime=reboot", f"--update={ELECTED_SCORE}"),
    "unscore": ("crm_attribute", "--name=master-{}", "--lifetime=reboot", "--delete"),
    # On Pacemaker 3, a write under <nodes> by cibadmin makes every node join again.
    "standby": ("crm_attribute", "--name=standby", "--lifetime=forever", "--update=on"),
    "unstandby": ("crm_attribute", "--name=standby", "--lifetime=forever", "--delete"),
    "unstandby-until-reboot": ("crm_attribute", "--name=standby", "--lifetime=reboot", "--delete"),
}


class Pacemaker:
    live = True

    def __init__(self, tools: Tools) -> None:
        self.tools, self.machine = tools, tools.machine
        self.scheduler = Scheduler(tools)
        self._last: tuple[bytes, Snapshot] | None = None

    def read(self) -> Snapshot:
        """Return the snapshot to decide on. It is the same object as last time if nothing has changed."""
        self._last = self._reading(PATIENCE)
        return self._last[1]

    def peek(self, timeout: float = PATIENCE) -> Snapshot:
        """Return a snapshot for a message. `verbatim` and `replace` go on referring to that of `read`."""
        return self._reading(timeout)[1]

    def _reading(self, timeout: float) -> tuple[bytes, Snapshot]:
        for name in ("CIB_file", "CIB_shadow"):
            if os.environ.get(name):
                raise InputError(
                    Reason.BAD_USAGE, f"{name} is set. Unset it for the live cluster, or use --cib."
                )
        data = self.tools.run("cibadmin", "--query", timeout=timeout).stdout
        if self._last and self._last[0] == data and not self._has_hold_expired(self._last[1]):
            return self._last
        return data, self.scheduler.follow(parse_output(data, "cib", "cibadmin"))

    def _has_hold_expired(self, snapshot: Snapshot) -> bool:
        """Whether a hold was in force then and is not now. That need not change the CIB."""
        facts = replace(snapshot.known_cib.facts, now=self.machine.now())
        held = (
            edit
            for top in snapshot.known_cib.resources.values()
            for part in top.walk()
            for edit in part.edits
        )
        dates = (rule for edit in held for rule in snapshot.known_cib.element(edit).iterfind("rule"))
        return not all(rules.holds(rule, facts) for rule in dates)

    def forget(self) -> None:
        """Before a new command: the time, and so what the rules say, may have moved on."""
        self._last = None
        self.scheduler.forget()

    def verbatim(self, resource: str) -> Element:
        """Return a top-level resource of the last snapshot, with the comments that a snapshot leaves out."""
        return next(
            each for each in self.configuration().iterfind("resources/*") if each.get("id") == resource
        )

    def configuration(self) -> Element:
        """Return the same for all of its configuration."""
        assert self._last
        parser = etree.XMLParser(resolve_entities=False, remove_blank_text=True, huge_tree=True)
        return next(etree.fromstring(self._last[0], parser).iterchildren("configuration"))

    def merge(self, condition: str, fragment: Element, timeout: float = PATIENCE) -> bool:
        """Merge a fragment of <configuration> or of <status>, atomically, if the condition on <cib> holds.

        cibadmin has one exit code for a condition that fails and for some writes that it rejects. Quorum can
        go and come back, so it is a rejection if the condition holds after each of two tries.
        """
        target, data = f"{_cib_where(condition)}/{fragment.tag!s}", etree.tostring(fragment)
        for _ in range(2):
            done = self._change(timeout, "--modify", "--xpath", target, "--xml-pipe", data=data)
            if done is None or not done.returncode:
                return done is not None
            if self._header(target, timeout=timeout) is None:
                return False
        assert done
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ClusterError(
            Reason.TOOL_FAILED, f"Pacemaker rejected a write to the {fragment.tag!s} section: {cause}"
        )

    def delete(self, paths: Iterable[tuple[str, str]], timeout: float = PATIENCE) -> None:
        """Each XPath has its own condition. Only a new look tells whether that held."""
        union = " | ".join(f"{_where(condition)}/{xpath}" for condition, xpath in paths)
        self._change(timeout, "--delete-all", "--force", "--xpath", union)

    def replace(self, condition: str, new: Element) -> bool:
        """Replace a top-level resource or the configuration, atomically, if the condition on <cib> holds.

        `cibadmin --replace --xpath` would put it at the end of <resources>. The scheduler places resources in
        that order, and would move others that have no stickiness. A patch keeps the order, but can test only
        the CIB's version. So it is made for a version at which the condition held.
        """
        old = self.configuration()
        new = edits.with_replaced(old, new)
        if not self._is_quorate(PATIENCE):
            return False
        from . import patches

        for _ in range(_PATCH_TRIES):
            if (cib := self._header(_cib_where(condition))) is None:
                return False
            patch = etree.tostring(patches.between(cib, old, new))
            if not self.tools.run("cibadmin", "--patch", "--xml-pipe", data=patch, ok=(OUTDATED,)).returncode:
                return True
        return False

    def call(self, call: Call) -> bool:
        """False without quorum: like a write, each of these can raise the CIB's version."""
        if not self._is_quorate(PATIENCE):
            return False
        command = (word.format(call.resource) for word in _CALLS[call.action])
        self.tools.run(*command, f"--node={call.node}")
        return True

    def last_written(self, dc: str) -> str | None:
        """When the configuration last changed, by the DC's clock and in its time zone."""
        node = self._elected(dc)
        with contextlib.suppress(ClusterError):
            if (cib := self._header("/cib", f"--node={node}", timeout=5)) is not None:
                return cib.get("cib-last-written")
        return None

    def is_idle(self, dc: str) -> bool:
        """Whether the DC has nothing left to do. False if it cannot be asked."""
        with contextlib.suppress(ClusterError):
            done = self.tools.run("crmadmin", f"--status={self._elected(dc)}", timeout=3)
            return b"S_IDLE" in done.stdout + done.stderr
        return False

    def local_node(self, snapshot: Snapshot) -> str | None:
        """Return Pacemaker's name for this machine, or None if it is not one of the cluster's nodes."""
        if given := os.environ.get("PCMK_RESTART_LOCAL_NODE"):
            return names.node(snapshot, given)
        name = self.machine.hostname()
        if name not in snapshot.nodes and self.live:
            name = self._node_name() or name
        with contextlib.suppress(InputError):
            return names.node(snapshot, name)
        return None

    def _node_name(self) -> str | None:
        with contextlib.suppress(ClusterError):
            return self.tools.run("crm_node", "--name", timeout=5).stdout.decode(errors="replace").strip()
        return None

    def _elected(self, named: str) -> str:
        """The DC, by the controller. After a partition, the CIB can go on naming the one that lost."""
        with contextlib.suppress(ClusterError):
            said = self.tools.run("crmadmin", "--dc_lookup", timeout=3).stdout.decode(errors="replace")
            return said.partition("Controller is:")[2].strip() or named
        return named

    def _header(self, xpath: str, *options: str, timeout: float = PATIENCE) -> Element | None:
        """Return the element with its attributes alone, or None if the XPath selects none."""
        query = ("cibadmin", "--query", f"--xpath={xpath}", "--no-children", *options)
        done = self.tools.run(*query, ok=(NOT_FOUND,), timeout=timeout)
        try:
            return None if done.returncode else etree.fromstring(done.stdout)
        except etree.XMLSyntaxError:
            raise ClusterError(Reason.TOOL_FAILED, "The output of cibadmin is not XML.") from None

    def _change(self, timeout: float, *arguments: str, data: bytes = b"") -> CompletedProcess[bytes] | None:
        """Return None without quorum."""
        if not self._is_quorate(timeout):
            return None
        return self.tools.run("cibadmin", *arguments, data=data, ok=(NOT_FOUND,), timeout=timeout)

    def _is_quorate(self, timeout: float) -> bool:
        # On a node that has been cut off, Corosync holds a write back, and delivers it in the new partition.
        # So let a change of nothing take that wait. The CIB can show quorum for another second or more.
        self.tools.run("cibadmin", "--delete", "--xpath", "/cib/nothing", ok=(NOT_FOUND,), timeout=timeout)
        with contextlib.suppress(ClusterError):
            asked = self.tools.run("crm_node", "--quorum", ok=(NOT_QUORATE,), timeout=min(timeout, 5))
            return not asked.returncode and asked.stdout.strip() != b"0"
        return True


def _cib_where(condition: str) -> str:
    # Without quorum a node still accepts writes, and its copy may then replace the cluster's when it rejoins.
    return f"/cib[(@have-quorum='1' or @have-quorum='true') and {condition}]"


def _where(condition: str) -> str:
    return f"{_cib_where(condition)}/configuration"
