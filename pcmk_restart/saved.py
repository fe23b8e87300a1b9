"""A cluster as saved files show it. Nothing live is touched, and the files are never written."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lxml import etree

from . import documents
from .errors import ClusterError, InputError
from .pacemaker import Pacemaker, snapshot_of
from .snapshot import Snapshot

if TYPE_CHECKING:
    from lxml.etree import _Element as Element


class Saved(Pacemaker):
    live = False

    def __init__(
        self, cib_file: str | None, crm_mon_file: str | None, trace: Callable[[str], None] = lambda call: None
    ) -> None:
        super().__init__(trace)
        self._files = cib_file, crm_mon_file
        self._snapshot: Snapshot | None = None

    def look(self) -> Snapshot:
        self._snapshot = self._snapshot or self._read()
        return self._snapshot

    def _read(self) -> Snapshot:
        cib_file, crm_mon_file = self._files
        if cib_file == crm_mon_file == "-":
            raise InputError("bad-usage", "Only one of --cib and --crm-mon can be standard input.")
        root = None if cib_file is None else _parse(cib_file, "cib")
        if crm_mon_file is not None:
            return snapshot_of(root, _parse(crm_mon_file, "crm_mon"))
        assert root is not None and cib_file is not None
        try:
            return snapshot_of(root, self._status_of(etree.tostring(root)))
        except ClusterError as error:
            if error.reason == "missing-tool":
                raise ClusterError(
                    error.reason, f"{error.message} Or add crm_mon's XML with --crm-mon."
                ) from None
            raise InputError(
                "bad-file",
                f"{documents.label(cib_file)} is not a CIB that this machine's Pacemaker can read: it is "
                "invalid, or from a newer version. Check it with crm_verify, or add crm_mon's XML with "
                "--crm-mon.",
            ) from None


def _parse(path: str, kind: documents.Kind) -> Element:
    return documents.parse_xml(documents.read(path), kind, path)
