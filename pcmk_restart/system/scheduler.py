"""Pacemaker's own reading of a CIB, and what its scheduler would do next. Both work on a private copy."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from lxml import etree

from .. import bundle, cib
from ..errors import ClusterError
from ..formats import crm_mon
from ..model.snapshot import Snapshot
from ..reasons import Reason
from ..simulate import cib_copy, placement
from ..simulate.placement import Expected
from .tools import USAGE, Tools, parse_output

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

_PATIENCE = 600.0  # the scheduler needs minutes for thousands of resources
_INVALID_TRANSITION = 1  # the graph and the CIB are there all the same
# Beside operations, crm_mon omits the fail count of what has only been probed. Older ones need the second.
_STYLES = ("--output-as=xml", "--exclude=operations"), ("--as-xml",)


class Scheduler:
    def __init__(self, tools: Tools, restate: Callable[[Element], Element] | None = None) -> None:
        """`restate` is for saved files, which can be planned without Pacemaker installed."""
        self._tools, self._restate = tools, restate
        self._native: set[str | None] = set()  # schemas that the tools have accepted, and did not upgrade
        self._style: tuple[str, ...] = _STYLES[0]  # the first that crm_mon has not refused
        self._whole: Snapshot | None = None  # the last look in which nothing was missing
        self._followed: tuple[cib.Cib, Element] | None = None  # the last live CIB, and crm_mon's XML for it
        self._expected: dict[int, Mapping[str, Expected] | None] = {}

    def snapshot_of(self, root: Element | None, status: Element | None = None) -> Snapshot:
        """Without `status`, crm_mon is run on this very CIB. Asking the cluster would show a later one."""
        parsed = None if root is None else cib.parse(root, self._tools.machine.now())
        return self._joined(parsed, self._status(parsed) if status is None else status)

    def follow(self, root: Element) -> Snapshot:
        """A look at the live cluster. Many of its changes are only to our records, which crm_mon ignores."""
        cib_copy.finish_outlived(root)
        parsed, last = cib.parse(root, self._tools.machine.now()), self._followed
        self._followed = parsed, (last[1] if last and last[0].state == parsed.state else self._status(parsed))
        return self._joined(*self._followed)

    def _joined(self, parsed: cib.Cib | None, status: Element) -> Snapshot:
        shown = crm_mon.parse(status, parsed.resources if parsed else None)
        asked = []

        def expect() -> Mapping[str, Expected] | None:
            asked.append(True)
            return self._expect(parsed, shown) if parsed else None

        snapshot = bundle.join(shown, parsed, expect)
        self._whole = self._whole if asked else snapshot
        return snapshot

    def forget(self) -> None:
        self._whole, self._followed, self._expected = None, None, {}

    def play(self, root: Element) -> tuple[Element, Element] | None:
        if played := self._simulate(root, "--simulate"):
            _as_recorded_live(root, *played)
        return played

    def accepts(self, root: Element) -> bool:
        self._native.clear()
        try:
            self._run_simulation(root, "--run")
        except ClusterError as error:
            return error.kind not in (Reason.INVALID_CIB, Reason.TOOL_FAILED)
        return True

    def _expect(self, parsed: cib.Cib, shown: crm_mon.Status) -> Mapping[str, Expected] | None:
        if self._whole and self._whole.cib and self._whole.cib.intent == parsed.intent:
            return placement.as_it_is(self._whole)
        if parsed.intent not in self._expected:
            listed = bundle.join(shown, parsed)
            played = self._simulate(placement.made_well(parsed, listed), "--run")
            self._expected[parsed.intent] = played and placement.read(played[0], listed)
        return self._expected[parsed.intent]

    def _simulate(self, root: Element, mode: str) -> tuple[Element, Element] | None:
        try:
            return self._run_simulation(root, mode)
        except ClusterError as error:
            if self._restate and error.kind is not Reason.NO_SPACE:
                return None
            raise

    def _run_simulation(self, root: Element, mode: str) -> tuple[Element, Element]:
        with self._copy(root) as (source, schema):
            graph, result = source.with_name("graph.xml"), source.with_name("out.xml")
            files = (f"--xml-file={source}", f"--save-graph={graph}", f"--save-output={result}")
            # crm_simulate makes a copy of its own, passwords included, wherever CIB_shadow_dir says.
            env = {"CIB_shadow_dir": str(source.parent), "CIB_shadow": ""}
            self._tools.run(
                "crm_simulate",
                "--quiet",
                mode,
                *files,
                data=b"",
                ok=(_INVALID_TRANSITION,),
                timeout=_PATIENCE,
                **env,
            )
            parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
            try:
                actions, after = (etree.fromstring(each.read_bytes(), parser) for each in (graph, result))
            except (OSError, etree.XMLSyntaxError):
                raise ClusterError(
                    Reason.TOOL_FAILED, "crm_simulate gave no result. Is TMPDIR full?"
                ) from None
        if after.get("validate-with") in (schema, "none"):
            self._native.add(schema)
            after.set("validate-with", schema or "none")
        return actions, after

    def _status(self, parsed: cib.Cib | None) -> Element:
        assert parsed
        with self._copy(parsed.root) as (source, _):
            for style in _STYLES[_STYLES.index(self._style) :]:
                done = self._tools.run(
                    "crm_mon",
                    *style,
                    "--inactive",
                    ok=(USAGE,),
                    timeout=_PATIENCE,
                    CIB_file=str(source),
                    CIB_shadow="",
                )
                if done.returncode == 0:
                    self._style = style
                    break
        return parse_output(done.stdout, "crm_mon", "crm_mon")

    @contextlib.contextmanager
    def _copy(self, root: Element) -> Iterator[tuple[Path, str | None]]:
        """Validating a CIB takes the tools longer than scheduling it, so that is done only the first time."""
        root = self._restate(root) if self._restate else root
        data, schema = etree.tostring(root), root.get("validate-with")
        if schema in self._native:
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


def _as_recorded_live(before: Element, graph: Element, after: Element) -> None:
    """crm_simulate writes a start over the old entry, and what it leaves would call for another restart."""
    # Its transition keys are made up, and end in x's.
    written = "status//lrm_rsc_op[@op-restart-digest or @op-secure-digest][contains(@transition-key,'xxxx')]"
    known = {(*each.xpath("ancestor::*/@id"), each.get("transition-magic")) for each in before.xpath(written)}
    for entry in after.xpath(written):
        if (*entry.xpath("ancestor::*/@id"), entry.get("transition-magic")) not in known:
            etree.strip_attributes(
                entry, "op-force-restart", "op-restart-digest", "op-secure-params", "op-secure-digest"
            )
    for started in graph.xpath("synapse/action_set/rsc_op[@operation='start']/primitive"):
        path = "status/node_state[@uname=$node]//lrm_resource[@id=$id]"
        for history in after.xpath(path, node=started.getparent().get("on_node"), id=started.get("id")):
            history.attrib.update(
                {key: started.get(key) for key in ("class", "provider", "type") if started.get(key)}
            )
