"""A cluster as saved files show it. Nothing live is touched, and the files are never written."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import ClusterError, InputError
from ..formats import Element, documents
from ..model.snapshot import Snapshot
from ..reasons import Reason
from ..results import Event
from . import files
from .machine import Machine
from .pacemaker import Pacemaker
from .scheduler import Scheduler
from .tools import Tools


class Saved(Pacemaker):
    live = False

    def __init__(self, tools: Tools, cib_file: str | None, crm_mon_file: str | None) -> None:
        super().__init__(tools)
        self.scheduler = Scheduler(tools, self._restated)
        self._files = cib_file, crm_mon_file
        self._snapshot: Snapshot | None = None
        self._native: Element | None = None

    def read(self) -> Snapshot:
        self._snapshot = self._snapshot or self._read()
        return self._snapshot

    def peek(self, timeout: float = 0.0) -> Snapshot:
        return self.read()

    def configuration(self) -> Element:
        return next(self.read().known_cib.root.iterchildren("configuration"))

    def _read(self) -> Snapshot:
        cib_file, crm_mon_file = self._files
        if cib_file == crm_mon_file == "-":
            raise InputError(Reason.BAD_USAGE, "Only one of --cib and --crm-mon can be standard input.")
        if cib_file is None:
            assert crm_mon_file is not None
            return self.scheduler.snapshot_of(None, _parse(crm_mon_file, "crm_mon"))
        root = _parse(cib_file, "cib")
        # In a pe-input, this would set crm_simulate's clock back, but neither crm_mon's nor ours.
        root.attrib.pop("execution-date", "")
        if crm_mon_file is None:
            return self._from_cib_alone(root, documents.label(cib_file))
        snapshot = self.scheduler.snapshot_of(root, _parse(crm_mon_file, "crm_mon"))
        if undefined := _undefined_resource(snapshot):
            raise InputError(
                Reason.BAD_FILE,
                f"{documents.label(crm_mon_file)} lists {undefined}, which {documents.label(cib_file)} does "
                "not define. Give files that were saved from one cluster at one time, or only one of them.",
            )
        return snapshot

    def _from_cib_alone(self, root: Element, name: str) -> Snapshot:
        try:
            return self.scheduler.snapshot_of(root)
        except ClusterError as error:
            if error.kind is Reason.MISSING_TOOL:
                raise ClusterError(
                    error.kind, f"{error.message} Or add crm_mon's XML with --crm-mon."
                ) from None
            if error.kind is Reason.NO_SPACE:
                raise
        local = self._native.get("validate-with") if self._native is not None else "unknown"
        raise InputError(
            Reason.BAD_FILE,
            f"{name} is not a CIB that this machine's Pacemaker can read: it is invalid, or uses what that "
            f"version lacks (its schema is {root.get('validate-with', 'none')[:40]}, and this machine's is "
            f"{local}). Check it with `crm_verify -V --xml-file FILE`, or add crm_mon's XML with --crm-mon.",
        )

    def _restated(self, root: Element) -> Element:
        from ..formats import dialect

        if self._native is None:
            empty = self.tools.run("cibadmin", "--empty").stdout
            self._native = documents.parse_xml(empty, "cib", "The output of cibadmin")
        return dialect.restated(root, self._native)


def source(
    cib_file: str | None, crm_mon_file: str | None, listener: Callable[[Event], None], machine: Machine
) -> Pacemaker:
    """Return the saved files if any is given, or else the live cluster."""
    tools = Tools(machine, lambda call: listener(Event("run", call, kind="debug")))
    live = cib_file is None and crm_mon_file is None
    return Pacemaker(tools) if live else Saved(tools, cib_file, crm_mon_file)


def _parse(path: str, kind: documents.Kind) -> Element:
    return documents.parse_xml(files.read(path), kind, path)


def _undefined_resource(snapshot: Snapshot) -> str | None:
    """Return a resource that the CIB lacks, though it is neither an orphan nor a guest's connection."""
    configured = snapshot.cib.resources if snapshot.cib else {}
    for name, resource in snapshot.resources.items():
        top = configured.get(name)
        if top is None and (name in snapshot.nodes or all(part.orphaned for part in resource.parts)):
            continue
        if top is None or top.tag != resource.kind.removeprefix("ocf-"):
            return f"the {resource.kind.removeprefix('ocf-')} {name}"
    return None
