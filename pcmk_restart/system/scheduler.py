"""Runs crm_mon and crm_simulate on a private copy of a CIB: what Pacemaker sees, and what it would do."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from .. import bundle, cib
from ..errors import ClusterError
from ..formats import Element, crm_mon
from ..model.snapshot import Snapshot
from ..reasons import Reason
from ..simulate import cib_copy, placement
from ..simulate.placement import Expected
from . import metadata
from .tools import USAGE, Tools, parse_output

_TIMEOUT = 600.0  # The scheduler needs minutes for thousands of resources.
_INVALID_TRANSITION = 1  # With this exit code, crm_simulate has written the graph and the CIB all the same.
# Unless operations are excluded, crm_mon omits the fail count of what has only been probed.
_XML_OPTIONS = ("--output-as=xml", "--exclude=operations")
_OLD_XML_OPTIONS = ("--as-xml",)
# The history entries that crm_simulate wrote with a digest. Its transition keys are made up, and end in x's.
_SIMULATED = "status//lrm_rsc_op[@op-restart-digest or @op-secure-digest][contains(@transition-key,'xxxx')]"
_DIGEST_ATTRIBUTES = ("op-force-restart", "op-restart-digest", "op-secure-params", "op-secure-digest")


class _Reading(NamedTuple):
    cib: cib.Cib
    status: Element  # crm_mon's XML for that CIB.


class Scheduler:
    def __init__(self, tools: Tools, restate: Callable[[Element], Element] | None = None) -> None:
        """`restate` is given for saved files. It puts a CIB into the spelling of this machine's tools."""
        self._tools = tools
        self._restate = restate
        self._xml_options: tuple[str, ...] = _XML_OPTIONS
        self._valid_schemas: set[str | None] = set()  # The tools have accepted these without an upgrade.
        self._last_live: _Reading | None = None
        self._last_complete: Snapshot | None = None  # No replica was missing in it.
        self._placements: dict[int, Mapping[str, Expected] | None] = {}  # By Cib.intent.

    def snapshot_of(self, root: Element | None, status: Element | None = None) -> Snapshot:
        """Return the cluster that a CIB, crm_mon's XML or both describe.

        Without `status`, crm_mon is run on this very CIB. Asking the cluster would show a later one.
        """
        parsed = None if root is None else cib.parse(root, self._tools.machine.now())
        if status is None:
            assert parsed
            status = self._run_crm_mon(parsed.root)
        return self._snapshot(parsed, status)

    def follow(self, root: Element) -> Snapshot:
        """Return a snapshot of the live cluster, whose CIB has just been read.

        crm_mon is not run again if only our own records have changed, since it ignores them.
        """
        self._tools.require_feature_set(root)
        cib_copy.finish_outlived(root)
        parsed = cib.parse(root, self._tools.machine.now())
        if self._last_live and self._last_live.cib.state == parsed.state:
            status = self._last_live.status
        else:
            status = self._run_crm_mon(root)
        self._last_live = _Reading(parsed, status)
        return self._snapshot(parsed, status)

    def forget(self) -> None:
        """Drop what is remembered of the cluster."""
        self._last_live = None
        self._last_complete = None
        self._placements = {}
        self._tools.forget_version()

    def play(self, root: Element) -> tuple[Element, Element] | None:
        """Return the next transition's graph and the CIB after it, or None if there is no scheduler."""
        played = self._try_crm_simulate(root, "--simulate")
        if played:
            graph, after = played
            _drop_stale_digests(root, after)
            _record_started_agents(graph, after)
            _record_unfencing(graph, after)
        return played

    def agent_defaults(self, agent: str) -> Mapping[str, str] | None:
        """Return the defaults of an agent's parameters, or None if its metadata cannot be read here."""
        parameters = metadata.parameters(self._tools, agent, None)
        return parameters.defaults if parameters else None

    def accepts(self, root: Element) -> bool:
        """Whether Pacemaker takes this CIB as valid. True also if its tools cannot be run."""
        self._valid_schemas.clear()
        try:
            self._run_crm_simulate(root, "--run")
        except ClusterError as error:
            return error.kind not in (Reason.INVALID_CIB, Reason.TOOL_FAILED)
        return True

    def _snapshot(self, parsed: cib.Cib | None, status: Element) -> Snapshot:
        shown = crm_mon.parse(status, parsed.resources if parsed else None)
        is_complete = True

        def desired_placement() -> Mapping[str, Expected] | None:
            nonlocal is_complete
            is_complete = False  # `join` asks only if something is not running or not promoted.
            return self._desired_placement(parsed, shown) if parsed else None

        snapshot = bundle.join(shown, parsed, desired_placement)
        if is_complete:
            self._last_complete = snapshot
        return snapshot

    def _desired_placement(self, parsed: cib.Cib, shown: crm_mon.Status) -> Mapping[str, Expected] | None:
        complete = self._last_complete
        if complete and complete.cib and complete.cib.intent == parsed.intent:
            return placement.as_it_is(complete)
        if parsed.intent not in self._placements:
            listed = bundle.join(shown, parsed)
            played = self._try_crm_simulate(placement.made_well(parsed, listed), "--run")
            self._placements[parsed.intent] = placement.read(played[0], listed) if played else None
        return self._placements[parsed.intent]

    def _try_crm_simulate(self, root: Element, mode: str) -> tuple[Element, Element] | None:
        """As `_run_crm_simulate`, but None if it fails on saved files, which can be planned without it."""
        try:
            return self._run_crm_simulate(root, mode)
        except ClusterError as error:
            if self._restate and error.kind is not Reason.NO_SPACE:
                return None
            raise

    def _run_crm_simulate(self, root: Element, mode: str) -> tuple[Element, Element]:
        """Return the transition graph, and the CIB that crm_simulate leaves."""
        with self._private_copy(root) as (source, schema):
            graph_file = source.with_name("graph.xml")
            output_file = source.with_name("out.xml")
            self._tools.run(
                "crm_simulate",
                "--quiet",
                mode,
                f"--xml-file={source}",
                f"--save-graph={graph_file}",
                f"--save-output={output_file}",
                ok=(_INVALID_TRANSITION,),
                timeout=_TIMEOUT,
                # crm_simulate makes a copy of its own, passwords included, wherever this says.
                CIB_shadow_dir=str(source.parent),
                CIB_shadow="",
            )
            graph = _read_result(graph_file)
            after = _read_result(output_file)
        if after.get("validate-with") in (schema, "none"):
            self._valid_schemas.add(schema)
            after.set("validate-with", schema or "none")
        return graph, after

    def _run_crm_mon(self, root: Element) -> Element:
        with self._private_copy(root) as (source, _):
            for options in dict.fromkeys((self._xml_options, _OLD_XML_OPTIONS)):
                done = self._tools.run(
                    "crm_mon",
                    *options,
                    "--inactive",
                    ok=(USAGE,),
                    timeout=_TIMEOUT,
                    CIB_file=str(source),
                    CIB_shadow="",
                )
                if done.returncode == 0:
                    self._xml_options = options
                    break
        return parse_output(done.stdout, "crm_mon", "crm_mon")

    @contextlib.contextmanager
    def _private_copy(self, root: Element) -> Iterator[tuple[Path, str | None]]:
        """Write the CIB to a file that only we can read. Yield its path, and the CIB's schema."""
        if self._restate:
            root = self._restate(root)
        data = etree.tostring(root)
        schema = root.get("validate-with")
        if schema in self._valid_schemas:
            # Validating a CIB takes the tools longer than scheduling it, so that is done only once.
            data = data.replace(f'validate-with="{schema}"'.encode(), b'validate-with="none"', 1)
        try:
            with tempfile.TemporaryDirectory(prefix="pcmk-restart-") as folder:
                path = Path(folder, "cib.xml")
                path.touch(0o600)
                path.write_bytes(data)
                yield path, schema
        except OSError as error:
            where = os.environ.get("TMPDIR") or "/tmp"
            raise ClusterError(
                Reason.NO_SPACE,
                f"Cannot write a copy of the CIB in {where} ({error.strerror}). Make room there, or set "
                "TMPDIR.",
            ) from None


def _read_result(path: Path) -> Element:
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
    try:
        return etree.fromstring(path.read_bytes(), parser)
    except (OSError, etree.XMLSyntaxError):
        raise ClusterError(Reason.TOOL_FAILED, "crm_simulate gave no result. Is TMPDIR full?") from None


def _drop_stale_digests(before: Element, after: Element) -> None:
    """Remove the old digests from the entries that crm_simulate has just written.

    It writes a start over the old entry, and the digests that it leaves would call for another restart.
    """

    def identity(entry: Element) -> tuple[str | None, ...]:
        return (*entry.xpath("ancestor::*/@id"), entry.get("transition-magic"))

    earlier = set(map(identity, before.xpath(_SIMULATED)))
    for entry in after.xpath(_SIMULATED):
        if identity(entry) not in earlier:
            etree.strip_attributes(entry, *_DIGEST_ATTRIBUTES)


def _record_started_agents(graph: Element, after: Element) -> None:
    """Put the agent that was started into each history, in which crm_simulate leaves the old one."""
    path = "status/node_state[@uname=$node]//lrm_resource[@id=$id]"
    for primitive in graph.xpath("synapse/action_set/rsc_op[@operation='start']/primitive"):
        agent = {key: primitive.get(key) for key in ("class", "provider", "type") if primitive.get(key)}
        for history in after.xpath(path, node=primitive.getparent().get("on_node"), id=primitive.get("id")):
            history.attrib.update(agent)


def _record_unfencing(graph: Element, after: Element) -> None:
    """Set what the controller does after it has unfenced a node. The scheduler would unfence it again."""
    for event in graph.xpath("synapse/action_set/crm_event[attributes/@CRM_meta_stonith_action='on']"):
        given = event.find("attributes").attrib
        digests = {f"#digests-{kind}": given.get(f"CRM_meta_digests_{kind}") for kind in ("all", "secure")}
        cib_copy.set_attributes(after, event.get("on_node"), {"#node-unfenced": "1", **digests})
